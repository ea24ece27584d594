// The CSID model and its alternating least squares.
#include <optional>

#include "../engine/csid.h"
#include "call.h"

namespace tk::bindings {
namespace {

constexpr Index kMaxCount = (Index{1} << 31) - 1;
constexpr Index kMaxLevels = (1 << 16) - 1;
constexpr Index kMaxColumns = 1 << 20;

const Index* indices(Call& call, const char* name, const Tensor& tensor, Index count) {
  return static_cast<const Index*>(call.input(name, tensor, count, ScalarType::Long));
}

csid::Gather bind_gather(Call& call, const Tensor& table, const Tensor& index,
                         const Tensor& fraction) {
  require(table.dim() == 2 && table.numel() > 0 && table.size(1) <= kMaxWeights,
          "table must be [rows, rank], and not empty");
  require(index.dim() == 2 && index.size(1) > 0 && index.size(1) <= kMaxFeatures,
          "index must be [samples, modes], with 1 to ", kMaxFeatures, " modes");
  return {call.input("table", table, table.numel()),
          indices(call, "index", index, index.numel()),
          call.input("fraction", fraction, index.numel()),
          index.size(0),
          table.size(0),
          static_cast<int>(index.size(1)),
          static_cast<int>(table.size(1))};
}

Tensor products_op(Tensors tensors) {
  require(tensors.size() == 3, "tensors must be table, fraction and index");
  Call call(tensors[0]);
  const csid::Gather gather = bind_gather(call, tensors[0], tensors[2], tensors[1]);
  const Tensor product = call.empty({gather.samples, gather.rank});
  csid::products(call.context(), gather, product.mutable_data_ptr());
  return product;
}

// Bits 0 and 1 of `wanted` ask for the gradients of the table and of the fractions.
Tensors products_backward_op(Tensors tensors, Tensor gradient, int64_t wanted) {
  require(tensors.size() == 3, "tensors must be table, fraction and index");
  Call call(tensors[0]);
  const csid::Gather gather = bind_gather(call, tensors[0], tensors[2], tensors[1]);
  const Tensor both[] = {call.empty({gather.rows, gather.rank}),
                         call.empty({gather.samples, gather.modes})};
  csid::products_backward(call.context(), gather,
                          call.input("the gradient", gradient, gather.samples * gather.rank),
                          both[0].mutable_data_ptr(), both[1].mutable_data_ptr());
  Tensors gradients;
  for (int i = 0; i < 2; ++i)
    if (wanted >> i & 1) gradients.push_back(both[i]);
  return gradients;
}

int padded_rank(const Tensor& table, Index most) {
  require(table.dim() == 2, "table must be [rows, rank]");
  const Index rank = table.size(1);
  require(rank > 0 && rank % csid::kRankStep == 0 && rank <= most,
          "the rank must be a multiple of ", csid::kRankStep, ", up to ", most);
  return static_cast<int>(rank);
}

// `offsets` and `position` are those of a design.
Tensor refresh_op(Tensor table, Tensor offsets, Tensor position) {
  Call call(table);
  const int rank = padded_rank(table, kMaxColumns);
  require(position.dim() == 2 && position.size(1) <= kMaxFeatures,
          "position must be [samples, modes]");
  const Index samples = position.size(0), modes = position.size(1);
  const Tensor product = call.empty({samples, rank});
  csid::refresh(
      call.context(),
      {call.input("table", table, table.numel()), indices(call, "offsets", offsets, modes),
       call.input("position", position, samples * modes), product.mutable_data_ptr(), samples, rank,
       static_cast<int>(modes)});
  return product;
}

// `layout` is levels, band, interpolate and runs, for one mode after another.
std::vector<csid::ModeLayout> parse_layout(const Sizes& layout) {
  require(!layout.empty() && layout.size() % 4 == 0, "layout must have four numbers a mode");
  std::vector<csid::ModeLayout> modes;
  for (size_t at = 0; at < layout.size(); at += 4) {
    const int64_t levels = layout[at], band = layout[at + 1], runs = layout[at + 3];
    const bool interpolate = layout[at + 2] != 0;
    require(levels >= 1 && levels <= kMaxLevels, "a mode must have 1 to ", kMaxLevels, " levels");
    require(band >= interpolate && band <= 2 && runs >= 0 && runs <= kMaxCount,
            "layout is invalid");
    modes.push_back({static_cast<int>(levels), static_cast<int>(band), interpolate, runs});
  }
  return modes;
}

// `design` is offsets, runs, first_run, order, position, visits, shares and stiffness. The values
// in them are trusted: tuckerops.ops.csid.Design makes them.
void bind_design(Call& call, const Tensors& design, Index rows, csid::Sweep& sweep) {
  const Index modes = static_cast<Index>(sweep.modes.size());
  Index runs = 0, needed = 0;
  for (const csid::ModeLayout& mode : sweep.modes) {
    runs += mode.runs;
    needed += mode.levels + 1;
  }
  require(design.size() == 8, "design must have eight tensors");
  require(rows == needed, "table must have ", needed, " rows, got ", rows);
  sweep.offsets = indices(call, "offsets", design[0], modes);
  sweep.runs = indices(call, "runs", design[1], runs + 1);
  sweep.first_run = indices(call, "first_run", design[2], rows + 1);
  sweep.order = static_cast<const int*>(
      call.input("order", design[3], modes * sweep.samples, ScalarType::Int));
  sweep.position = call.input("position", design[4], modes * sweep.samples);
  sweep.visits = call.input("visits", design[5], 2 * modes * sweep.samples);
  sweep.shares = call.input("shares", design[6], rows);
  sweep.stiffness = call.input("stiffness", design[7], 3 * rows);
}

// `problem` is weight, target, output, coupling, ridge and smooth. Returns the penalties.
Tensor sweep_op(Tensor table, Tensor product, Tensors design, Tensors problem,
                std::optional<Tensor> noise, Sizes layout, double centre, bool by_row) {
  Call call(table);
  require(problem.size() == 6, "problem must have six tensors");
  require(problem[1].dim() == 2, "target must be [samples, outputs]");
  const Index rank = padded_rank(table, csid::kMaxRank), samples = problem[1].size(0),
              outputs = problem[1].size(1);
  require(samples <= kMaxCount && outputs <= kMaxFeatures, "target is too large");
  csid::Sweep sweep{};
  sweep.modes = parse_layout(layout);
  sweep.samples = samples;
  sweep.rank = static_cast<int>(rank);
  sweep.outputs = static_cast<int>(outputs);
  sweep.centre = centre;
  sweep.by_row = by_row;
  bind_design(call, design, table.size(0), sweep);
  const Index penalties = static_cast<Index>(sweep.modes.size()) * rank;
  sweep.table = call.output("table", table, table.numel());
  sweep.product = call.output("product", product, samples * rank);
  sweep.weight = call.input("weight", problem[0], samples);
  sweep.target = call.input("target", problem[1], samples * outputs);
  sweep.output = call.input("output", problem[2], outputs * rank);
  sweep.coupling = call.input("coupling", problem[3], rank * rank);
  sweep.ridge = call.input("ridge", problem[4], penalties);
  sweep.smooth = call.input("smooth", problem[5], penalties);
  if (noise) sweep.noise = call.input("noise", *noise, table.numel());
  const Tensor energy = call.empty({penalties / rank, rank});
  sweep.energy = energy.mutable_data_ptr();
  csid::sweep(call.context(), sweep);
  return energy;
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("csid_products", TORCH_BOX(&products_op));
  library.impl("csid_products_backward", TORCH_BOX(&products_backward_op));
  library.impl("csid_refresh", TORCH_BOX(&refresh_op));
  library.impl("csid_sweep", TORCH_BOX(&sweep_op));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(tuckerops, library) {
  library.def("csid_products(Tensor[] tensors) -> Tensor");
  library.def("csid_products_backward(Tensor[] tensors, Tensor gradient, int wanted) -> Tensor[]");
  library.def("csid_refresh(Tensor table, Tensor offsets, Tensor position) -> Tensor");
  library.def(
      "csid_sweep(Tensor(a!) table, Tensor(b!) product, Tensor[] design, Tensor[] problem, "
      "Tensor? noise, int[] layout, float centre, bool by_row) -> Tensor");
}

TK_IMPLEMENT_OPS(implement)

}  // namespace tk::bindings
