// The Tucker contraction on a wide lane.
//
// Where the core has more than a few outputs, the partial levels would be large, and a backward
// pass would have to compute them again. The fused form has none. It is a bilinear map of two
// Kronecker products, a of the modes before the split and b of the others, so a forward and a
// backward pass together take three products with the core.
#pragma once

#include "../../kernels/models/contraction.h"
#include "lane.h"

namespace tk::cpu::TK_ISA::wide {

template <class Stored, int kVectors>
struct WideContraction {
  using Lane = wide::Lane<Stored, kVectors>;
  using Value = typename Lane::Value;
  using Vector = typename Lane::Vector;
  using Plain = TuckerContraction<Lane>;

  static TK_FN int rows(const Shape& shape) { return Plain::rows(shape); }

  // Enough rows of factors for a full block of their matrix products.
  static TK_FN int bundle(const Shape& shape) {
    return tk::greater(tk::lesser(kMostDepth / shape.total_rank, shape.groups), 1);
  }

  static TK_STAGE void forward(Lane& lane, const Map& core, const Value* z, Value* levels,
                               bool wants_y) {
    const Layout& layout = lane.block.job.layout;
    if (!layout.fused) return Plain::forward(lane, core, z, levels, wants_y);
    Leading leading{layout.leading};
    Kronecker<Leading>::forward(leading, z, levels);
    Kronecker<Lane>::forward(lane, z, levels);
    if (!wants_y) return;
    lane.recall(core.block, levels, layout.shape.group_outputs,
                [&]() TK_LAMBDA { outputs(lane, bilinear(lane, core, levels), levels); });
  }

  static TK_STAGE void backward(Lane& lane, const Map& core, const Value* z, Value* levels,
                                Value* gz, bool wants_z) {
    const Layout& layout = lane.block.job.layout;
    if (!layout.fused) return Plain::backward(lane, core, z, levels, gz, wants_z);
    const Bilinear<Stored> map = bilinear(lane, core, levels);
    lane.block.accumulate(core, {Lane::vectors(levels), map.a, static_cast<int>(map.a_rows)},
                          map.b);
    if (!wants_z) return;
    replace_by_gradients(lane, map, levels, a(layout, levels), b(layout, levels));
    Leading leading{layout.leading};
    Kronecker<Leading>::backward(leading, z, levels, gz);
    Kronecker<Lane>::backward(lane, z, levels, gz);
  }

 private:
  // Stands in for the lane, to show `Kronecker` the modes before the split.
  struct Leading {
    using Value = typename Lane::Value;
    const Shape& modes;
    TK_FN const Shape& shape() const { return modes; }
  };

  static TK_FN Value* a(const Layout& layout, Value* levels) {
    return levels + layout.leading.product[0].first;
  }
  static TK_FN Value* b(const Layout& layout, Value* levels) {
    return levels + layout.shape.product[layout.shape.split].first;
  }

  static TK_FN Bilinear<Stored> bilinear(Lane& lane, const Map& core, Value* levels) {
    const Layout& layout = lane.block.job.layout;
    return {lane.block.products,
            lane.block.weights(core.block, core.offset),
            layout.shape.group_outputs,
            layout.leading.product[0].size,
            core.columns,
            Lane::vectors(a(layout, levels)),
            Lane::vectors(b(layout, levels))};
  }

  // Threads share the core's rows. Part p sums y[q] in the row q + p, which no other part uses.
  static TK_FN void outputs(Lane& lane, const Bilinear<Stored>& map, Value* y) {
    const Index rows = map.outputs * map.a_rows;
    const int parts = lane.block.parts_for(rows * map.b_rows, rows);
    const int shared_rows = parts == 1 ? 0 : static_cast<int>(map.outputs) + parts - 1;
    TK_ROWS(shares, shared_rows);
    zero_rows(y, static_cast<int>(map.outputs));
    zero_rows(shares, shared_rows);
    lane.block.share(parts, rows, [&](int part, Index first, Index last, Hand hand) TK_LAMBDA {
      map.forward(first, last, Lane::vectors(part == 0 ? y : shares + part), hand);
    });
    for (int part = 1; part < parts; ++part)
      for (Index q = rows * part / parts / map.a_rows; q * map.a_rows < rows * (part + 1) / parts;
           ++q)
        y[q] += shares[q + part];
  }

  // Threads share a's rows, and each has its own sum for b's gradient.
  static TK_FN void replace_by_gradients(Lane& lane, const Bilinear<Stored>& map, const Value* gy,
                                         Value* a, Value* b) {
    const int a_rows = static_cast<int>(map.a_rows), b_rows = static_cast<int>(map.b_rows);
    const int parts = lane.block.parts_for(map.outputs * a_rows * b_rows, (a_rows + 1) / 2);
    TK_ROWS(ga, a_rows);
    TK_ROWS(gb, Index{parts} * b_rows);
    lane.block.share(parts, a_rows, [&](int part, Index first, Index last, Hand hand) TK_LAMBDA {
      Value* const own = gb + Index{part} * b_rows;
      zero_rows(ga + first, static_cast<int>(last - first));
      zero_rows(own, b_rows);
      map.backward(first, last, Lane::vectors(gy), Lane::vectors(ga), Lane::vectors(own), hand);
    });
    copy_rows(a, ga, a_rows);
    copy_rows(b, gb, b_rows);
    for (Index part = 1; part < parts; ++part)
      for (int j = 0; j < b_rows; ++j) b[j] += gb[part * b_rows + j];
  }
};

}  // namespace tk::cpu::TK_ISA::wide

template <class Stored, int kVectors>
struct tk::Contracting<tk::cpu::TK_ISA::wide::Lane<Stored, kVectors>>
    : tk::cpu::TK_ISA::wide::WideContraction<Stored, kVectors> {};
