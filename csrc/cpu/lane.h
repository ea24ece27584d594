// The CPU's lane (see kernels/lane.h).
#pragma once

#include "matrix.h"
#include "single.h"
#include "sums.h"

namespace tk::cpu::TK_ISA {

template <class RealType, int kVectors>
class Lane {
 public:
  using Real = RealType;
  using Value = Tile<Real, kVectors>;
  static constexpr int kSlots = Value::kSlots;
  static constexpr bool kScarceRows = false, kUnrollsGroups = false, kUnrollsStages = false;

  class Taken {
   public:
    TK_FN Taken(Stack& stack, Index count)
        : stack_(stack), before_(stack), data_(stack.take(count * Index{sizeof(Value)})) {}
    Taken(const Taken&) = delete;
    TK_FN ~Taken() { stack_ = before_; }
    TK_FN Value* data() const { return static_cast<Value*>(data_); }

   private:
    Stack& stack_;
    const Stack before_;
    void* const data_;
  };

  // The samples are `count` from `first` on, or else those that are listed.
  TK_FN Lane(Worker<Real>& worker, Index first, const Index* listed, int count)
      : worker_(worker),
        shape_(*worker.launch.shape),
        first_(first),
        listed_(listed),
        count_(count) {}

  TK_FN const Shape& shape() const { return shape_; }
  TK_FN Taken take(Index count) { return {worker_.stack, count}; }
  TK_FN Real weight(int block, int i) const { return *weights(block, i); }
  TK_FN Value& tape(Index row) { return static_cast<Value*>(worker_.tape)[row]; }
  TK_FN bool interrupted() { return worker_.share.listener.interrupted(); }
  TK_FN int run_length(int variables, int degree) const {
    return worker_.share.run_lengths[degree * (shape_.inputs + 1) + variables];
  }

  static TK_FN bool any(bool condition) { return condition; }
  static TK_FN Real& at(Value& value, int slot) { return value.slots()[slot]; }
  static TK_FN const Value& get(const Value* rows, int, int i) { return rows[i]; }
  static TK_FN void set(Value* rows, int, int i, const Value& value) { rows[i] = value; }

  TK_FN auto valid() const {
    Value slots;
    for (int slot = 0; slot < kSlots; ++slot) slots.slots()[slot] = static_cast<Real>(slot);
    return slots < Value(static_cast<Real>(count_));
  }

  template <class Body>
  TK_FN void each_sample(Body body) {
    for (int slot = 0; slot < count_; ++slot) body(slot, sample(slot));
  }

  TK_FN bool was_set_aside() const { return listed_; }
  TK_FN bool keep_only(const Mask<Real, kVectors>& kept) {
    if (!everywhere(kept)) set_aside(choose(kept, Value(0), Value(1)));
    return true;
  }

  TK_FN void apply(const Map& map, const Value* in, Value* out) {
    const Real* bias =
        map.bias_block == kNoBlock ? nullptr : weights(map.bias_block, map.bias_offset);
    if constexpr (kVectors == 1)
      if (runs_along(map)) return along(map).apply(bias, in, packed(map).data()->slots(), out);
    multiply<false>(weights(map.block, map.offset), map.columns, 1, map.rows, map.columns, bias, in,
                    out);
  }

  template <bool kAdds>
  TK_FN void apply_transposed(const Map& map, const Value* g, Value* out) {
    if constexpr (kVectors == 1)
      if (runs_along(map))
        return along(map).template apply_transposed<kAdds>(g, packed(map).data()->slots(), out);
    multiply<kAdds>(weights(map.block, map.offset), 1, map.columns, map.columns, map.rows, nullptr,
                    g, out);
  }

  TK_STAGE void accumulate(const Map& map, const Value* g, const Value* in) {
    const Index weights = Index{map.rows} * map.columns;
    if (Vector* sums = worker_.spread[map.block]) {
      add_outer_spread(sums + map.offset, g, map.rows, in, map.columns);
      worker_.count_additions(map.block, weights * kVectors);
    } else if (Real* compact = gradient(map.block)) {
      add_outer_compact(compact + map.offset, g, map.rows, in, map.columns);
      worker_.count_additions(map.block, weights * count_);
    }
    if (map.bias_block == kNoBlock || !gradient(map.bias_block)) return;
    if (Vector* sums = worker_.spread[map.bias_block]) {
      for (int r = 0; r < map.rows; ++r) sums[map.bias_offset + r] += joined(g[r]);
    } else {
      Real* compact = gradient(map.bias_block) + map.bias_offset;
      for (int r = 0; r < map.rows; ++r) compact[r] += Ops::sum(joined(g[r]));
    }
    worker_.count_additions(map.bias_block, map.rows);
  }

  TK_FN void add_loss(const Value& value) { worker_.share.loss += Ops::sum(joined(value)); }

  TK_STAGE void load(const View& view, Index step, Value* rows, int count) {
    if (listed_) {
      for (int slot = 0; slot < kSlots; ++slot) {
        const Real* from = &view.at<Real>(step, listed_[tk::lesser(slot, count_ - 1)], 0);
        for (int i = 0; i < count; ++i) rows[i].slots()[slot] = from[i * view.item];
      }
      return;
    }
    const Real* from = &view.at<Real>(step, first_, 0);
    if (view.sample == 0 || count_ == 1) {
      for (int i = 0; i < count; ++i) rows[i] = Value(from[i * view.item]);
      return;
    }
    if (is_narrow_block(view, count))
      return with_few(count, [&]<int kCount>() TK_LAMBDA {
        transpose_whole<kSlots, kCount>(from, rows->slots());
      });
    if (count_ < kSlots)
      for (int i = 0; i < count; ++i)
        rows[i] = Value(from[(count_ - 1) * view.sample + i * view.item]);
    if (view.item == 1) return transpose(from, view.sample, count_, count, rows->slots(), kSlots);
    for (int i = 0; i < count; ++i)
      for (int slot = 0; slot < count_; ++slot)
        rows[i].slots()[slot] = from[slot * view.sample + i * view.item];
  }

  TK_STAGE void store(const View& view, Index step, const Value* rows, int count) {
    if (listed_) {
      for (int slot = 0; slot < count_; ++slot)
        for (int i = 0; i < count; ++i)
          view.at<Real>(step, listed_[slot], i) = rows[i].slots()[slot];
      return;
    }
    Real* to = &view.at<Real>(step, first_, 0);
    if (is_narrow_block(view, count))
      return with_few(count, [&]<int kCount>()
                                 TK_LAMBDA { transpose_whole<kCount, kSlots>(rows->slots(), to); });
    if (view.item == 1) return transpose(rows->slots(), kSlots, count, count_, to, view.sample);
    for (int i = 0; i < count; ++i)
      for (int slot = 0; slot < count_; ++slot)
        to[slot * view.sample + i * view.item] = rows[i].slots()[slot];
  }

 private:
  using Ops = Simd<Real, kVectorBytes>;
  using Vector = typename Ops::Vector;

  TK_FN Index sample(int slot) const { return listed_ ? listed_[slot] : first_ + slot; }

  // Whether the lane's samples lie end to end, each with fewer numbers than `transpose` moves well.
  TK_FN bool is_narrow_block(const View& view, int count) const {
    return 0 < count && count <= 4 && count_ == kSlots && view.sample == count &&
           (view.item == 1 || count == 1);
  }

  template <int kCount = 4, class Body>
  static TK_FN void with_few(int count, const Body& body) {
    if (count == kCount) return body.template operator()<kCount>();
    if constexpr (kCount > 1) with_few<kCount - 1>(count, body);
  }

  TK_STAGE void set_aside(const Value& flags) {
    Index* const list = worker_.set_aside;
    int size = worker_.set_aside_count;
    for (int slot = 0; slot < count_; ++slot)
      if (flags.slots()[slot] != 0) list[size++] = first_ + slot;
    worker_.set_aside_count = size;
  }

  TK_FN const Real* weights(int block, int offset) const {
    return static_cast<const Real*>(worker_.launch.weights[block]) + offset;
  }
  TK_FN Real* gradient(int block) const {
    return static_cast<Real*>(worker_.share.gradients[block]);
  }

  // With few rows or columns, packing and unpacking the sample would cost more than it saves.
  TK_FN bool runs_along(const Map& map) const {
    return count_ == 1 && map.columns >= tk::greater(kSlots, 16) && map.rows >= 4;
  }
  TK_FN SingleSample<Real> along(const Map& map) const {
    return {weights(map.block, map.offset), map.rows, map.columns};
  }
  TK_FN Taken packed(const Map& map) { return take(map.columns / kSlots + 1); }

  static TK_FN Vector joined(const Value& value) {
    Vector sum = value.part[0];
    for (int v = 1; v < kVectors; ++v) sum += value.part[v];
    return sum;
  }

  template <bool kAdds>
  static TK_STAGE void multiply(const Real* matrix, Index row_stride, Index depth_stride, int rows,
                                int depth, const Real* bias, const Value* in, Value* out) {
    Product<Real, kVectors, kAdds>{matrix, row_stride, depth_stride, in->slots(),
                                   depth,  bias,       out->slots(), kSlots}
        .run(rows);
  }

  static TK_FN void add_outer_spread(Vector* sums, const Value* g, int rows, const Value* in,
                                     int columns) {
    constexpr int kHeld = kRegisters / 8;
    int r = 0;
    for (; rows - r >= kHeld && rows - r != 3; r += kHeld)
      add_outer_rows<kHeld>(sums + r * columns, g + r, in, columns);
    sums += r * columns;
    if (rows - r == 3) add_outer_rows<3>(sums, g + r, in, columns);
    if (rows - r == 2) add_outer_rows<2>(sums, g + r, in, columns);
    if (rows - r == 1) add_outer_rows<1>(sums, g + r, in, columns);
  }

  TK_STAGE void add_outer_compact(Real* sums, const Value* g, int rows, const Value* in,
                                  int columns) {
    constexpr int kOne = Ops::kSlots, kWide = kWideVectors * kOne;
    int c = 0;
    for (; c + kWide <= columns; c += kWide)
      add_columns<kWideVectors>(sums + c, columns, g, rows, in + c, kWide);
    for (; c + kOne <= columns; c += kOne) add_columns<1>(sums + c, columns, g, rows, in + c, kOne);
    if (c == columns) return;
    const Taken taken = take((rows + kVectors - 1) / kVectors);
    Real* edge =
        static_cast<Real*>(__builtin_memset(taken.data()->slots(), 0, Index{rows} * kVectorBytes));
    add_columns<1>(edge, kOne, g, rows, in + c, columns - c);
    for (int j = c; j < columns; ++j)
      for (Index r = 0; r < rows; ++r) sums[r * columns + j] += edge[r * kOne + j - c];
  }

  template <int kColumnVectors>
  TK_STAGE void add_columns(Real* sums, Index stride, const Value* g, int rows, const Value* in,
                            int columns) {
    using Row = Tile<Real, kColumnVectors>;
    Row by_sample[kSlots];
    if (columns < Row::kSlots) zero_rows(by_sample, count_);
    transpose(in->slots(), kSlots, columns, count_, by_sample->slots(), Row::kSlots);
    Product<Real, kColumnVectors, true>{g->slots(), kSlots,  1,    by_sample->slots(),
                                        count_,     nullptr, sums, stride}
        .run(rows);
  }

  Worker<Real>& worker_;
  const Shape& shape_;
  const Index first_;
  const Index* const listed_;
  const int count_;
};

}  // namespace tk::cpu::TK_ISA
