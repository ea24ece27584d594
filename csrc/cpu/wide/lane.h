// The wide plan's lane (see kernels/lane.h). It offers what a model and its squared error use.
#pragma once

#include "block.h"

namespace tk::cpu::TK_ISA::wide {

template <class Stored, int kVectors>
class Lane {
 public:
  using Real = typename Block<Stored>::Real;
  using Vector = typename Block<Stored>::Vector;
  using Value = Tile<Real, kVectors>;
  static constexpr bool kScarceRows = false, kUnrollsGroups = false;

  class Taken {
   public:
    TK_FN Taken(Stack& stack, Index count)
        : stack_(stack), before_(stack), data_(wide::take<Value>(stack, count)) {}
    Taken(const Taken&) = delete;
    TK_FN ~Taken() { stack_ = before_; }
    TK_FN Value* data() const { return data_; }

   private:
    Stack& stack_;
    const Stack before_;
    Value* const data_;
  };

  TK_FN Lane(const Job& job, Task& task) : block(job, task) {}

  Block<Stored> block;

  static TK_FN Vector* vectors(Value* rows) { return reinterpret_cast<Vector*>(rows); }
  static TK_FN const Vector* vectors(const Value* rows) {
    return reinterpret_cast<const Vector*>(rows);
  }

  TK_FN const Shape& shape() const { return block.job.layout.shape; }
  TK_FN Taken take(Index count) { return {block.task.hand.stack, count}; }
  static TK_FN const Value& get(const Value* rows, int, int i) { return rows[i]; }
  static TK_FN void set(Value* rows, int, int i, const Value& value) { rows[i] = value; }

  TK_FN auto valid() const {
    Mask<Real, kVectors> mask;
    TK_EACH(v, kVectors) mask.part[v] = block.products.held(v);
    return mask;
  }

  // Has compute() write the rows, unless the forward pass kept them.
  template <class Compute>
  TK_FN void recall(int of_block, Value* rows, int count, const Compute& compute) {
    const bool kept = block.keeps(of_block, count);
    if (!kept || block.job.tape == Tape::kRecord) compute();
    if (kept) block.pass_tape(vectors(rows), count);
  }

  TK_FN void apply(const Map& map, const Value* in, Value* out) {
    recall(map.block, out, map.rows,
           [&]() TK_LAMBDA { block.apply(map, vectors(in), vectors(out)); });
  }

  template <bool kAdds>
  TK_FN void apply_transposed(const Map& map, const Value* g, Value* out) {
    block.apply_transposed(map, vectors(g), vectors(out), kAdds);
  }

  TK_FN void accumulate(const Map& map, const Value* g, const Value* in) {
    block.accumulate(map, {vectors(g), nullptr, 0}, vectors(in));
  }

  TK_FN void add_loss(const Value& value) {
    TK_EACH(v, kVectors) block.task.loss += Value::Ops::sum(value.part[v]);
  }

  TK_FN void load(const View& view, Index, Value* rows, int count) {
    block.load(view, vectors(rows), count);
  }

  TK_FN void store(const View& view, Index, const Value* rows, int count) {
    block.store(view, vectors(rows), count);
  }
};

}  // namespace tk::cpu::TK_ISA::wide
