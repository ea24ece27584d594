#include "csid.h"

#include <algorithm>

namespace tk::csid {
namespace {

constexpr Index kMaxPartials = 512;

Index ceil_divide(Index count, Index size) { return (count + size - 1) / size; }

}  // namespace

void products(const Context& context, const Gather& gather, void* product) {
  context.run_teams<Products>({gather, product}, Products::teams(gather.samples, gather.rank));
}

void products_backward(const Context& context, const Gather& gather, const void* product_gradient,
                       void* table_gradient, void* fraction_gradient) {
  // A team must have enough samples to pay for its copy of the gradient. The count does not depend
  // on the threads, so neither does the result.
  const Index worthwhile =
      std::min(gather.samples / 64, gather.samples * gather.modes / (8 * gather.rows));
  const Index teams = std::clamp<Index>(worthwhile, 1, kMaxPartials);
  const Index size = gather.rows * gather.rank;
  const Buffer partials = context.doubles(teams * size);
  const Buffer scratch = context.doubles(teams * (gather.modes + 1) * gather.rank);
  double* const sums = static_cast<double*>(partials.get());
  context.run_teams<ProductsBackward>(
      {gather, product_gradient, sums, fraction_gradient, static_cast<double*>(scratch.get())},
      teams);
  context.run_teams<SumPartials>({sums, table_gradient, teams, size},
                                 ceil_divide(size, SumPartials::kEntries));
}

void refresh(const Context& context, const Refresh::Args& args) {
  context.run_teams<Refresh>(args, ceil_divide(args.samples, Refresh::kRows));
}

void sweep(const Context& context, const Sweep& s) {
  Index moment_count = 0, scratch_count = 0;
  for (const ModeLayout& mode : s.modes) {
    moment_count = std::max(moment_count, mode.runs * moment_size(s.rank, mode.interpolate));
    scratch_count = std::max(scratch_count, Solve::scratch_size(s.rank, mode.levels, mode.band));
  }
  const Buffer moments = context.reals(moment_count), scratch = context.reals(scratch_count);
  const auto at = [&](const void* reals, Index offset) { return context.advanced(reals, offset); };

  const int count = static_cast<int>(s.modes.size());
  const void* previous = nullptr;
  Index row = 0, run = 0;
  for (Index n = 0; n < count && !context.host.interrupted(); ++n) {
    const ModeLayout& mode = s.modes[n];
    void* const factor = at(s.table, row * s.rank);
    context.run_teams<Normal>(
        {s.product, factor, previous, s.order, s.visits, s.runs + run, s.weight, s.target, s.output,
         moments.get(), s.rank, s.outputs, mode.interpolate},
        mode.runs);
    context.run_teams<Solve>(
        {factor, moments.get(), s.first_run + row, s.coupling, at(s.shares, row),
         at(s.stiffness, 3 * row), at(s.ridge, n * s.rank), at(s.smooth, n * s.rank),
         s.noise ? at(s.noise, row * s.rank) : nullptr, at(s.energy, n * s.rank), scratch.get(),
         s.centre, s.rank, mode.levels, mode.band, mode.interpolate, s.by_row});
    previous = factor;
    row += mode.levels + 1;
    run += mode.runs;
  }
  refresh(context, {s.table, s.offsets, s.position, s.product, s.samples, s.rank, count});
}

}  // namespace tk::csid
