// Lane kernels work on many samples at once, each sample in its own slot of a lane.
//
// A lane kernel is a struct with plain-data `Args`, `kGradients` (whether it sums weight gradients)
// and `template <class Lane> static void run(Lane&, const Args&)`, listed in registry.h. The
// concepts below say what a lane offers it. Those marked (*) may be barriers, so every slot must
// reach them.
#pragma once

#include "shape.h"

namespace tk {

template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;
template <class A, class B>
concept Is = kIsSame<A, B>;

// One number for each slot: a few SIMD vectors on the CPU, one to four scalars on CUDA.
template <class Value, class Real>
concept LaneValue = requires(Value a, const Value b, Real number) {
  Value(number);
  a += b;
  { b + b - b * b / b } -> Is<Value>;
  { lesser(magnitude(b), greater(root(b), b)) } -> Is<Value>;
  { choose(((b < b) & (b <= b)) | ((b == b) & (b != b)), b, b) } -> Is<Value>;
  { everywhere(b < b) } -> Is<bool>;
};

// What a model's passes use. A map covers one whole matrix of its block, out = W in + b.
template <class Lane>
concept ModelLane =
    LaneValue<typename Lane::Value, typename Lane::Real> &&
    requires(Lane lane, const Map map, const typename Lane::Value* in, typename Lane::Value* out,
             int count, int i) {
      lane.shape().degree;
      lane.apply(map, in, out);
      lane.template apply_transposed<false>(map, in, out);  // out = Wᵀ in (*)
      lane.template apply_transposed<true>(map, in, out);   // out += Wᵀ in (*)
      lane.accumulate(map, in, in);   // given g and x: dW += Σ g xᵀ and db += Σ g, if wanted (*)
      *out = lane.get(in, count, i);  // in[i] for a run-time i, without leaving registers
      lane.set(out, count, i, *in);   // the same, to write
      bool{Lane::kScarceRows};        // whether rows are registers: recompute rather than keep
      bool{Lane::kUnrollsGroups};     // whether to unroll a model's groups or layers
    };

// What only a lane whose rows are registers needs.
template <class Lane>
concept RegisterLane =
    requires(Lane lane, const typename Lane::Value* in, typename Lane::Value* out, int count) {
      lane.copy_if(true, out, in, count);  // copies rows without a branch
      lane.count_step();                   // a step has been reversed (*)
    };

// What every lane kernel may use.
template <class Lane>
concept KernelLane =
    ModelLane<Lane> && (!Lane::kScarceRows || RegisterLane<Lane>) &&
    requires(Lane lane, const View view, typename Lane::Value* rows, Index step, int count, int i,
             void body(int slot, Index sample)) {
      lane.load(view, step, rows, count);   // slots past the batch's end repeat its last sample
      lane.store(view, step, rows, count);  // and are not stored (*)
      choose(lane.valid(), *rows, *rows);   // the mask of slots that hold a sample
      lane.each_sample(body);               // for those slots
      { lane.at(*rows, i) } -> Is<typename Lane::Real&>;  // one slot
      { lane.weight(kCoefficients, i) } -> Is<typename Lane::Real>;
      lane.add_loss(*rows);            // loss += Σ over the slots
      { lane.any(true) } -> Is<bool>;  // in any lane that shares gradients with this one (*)
      // Sets the samples outside the mask aside for a later lane. False if it has some and cannot.
      // (*)
      { lane.keep_only(lane.valid()) } -> Is<bool>;
      { lane.was_set_aside() } -> Is<bool>;              // whether this is such a later lane
      { lane.run_length(count, i) } -> Is<int>;          // homogeneous_count, quickly
      { lane.tape(step) } -> Is<typename Lane::Value&>;  // a row of checkpoint memory
      { lane.interrupted() } -> Is<bool>;                // whether the user asked to stop
      bool{Lane::kUnrollsStages};                        // whether to unroll a solver's stages
    };

template <class Value>
TK_LANE_FN void copy_rows(Value* to, const Value* from, int count) {
  TK_UNROLL for (int i = 0; i < count; ++i) to[i] = from[i];
}

template <class Value>
TK_LANE_FN void zero_rows(Value* rows, int count) {
  TK_UNROLL for (int i = 0; i < count; ++i) rows[i] = Value(0);
}

// Unrolling the groups or stages of a large model would only make CUDA code slow to compile.
template <bool kUnrolls, class Body>
TK_LANE_FN void each_index(int first, int last, const Body& body) {
  if constexpr (kUnrolls) {
    TK_UNROLL for (int i = first; i < last; ++i) body(i);
  } else {
    TK_ROLLED for (int i = first; i < last; ++i) body(i);
  }
}

// Contracts one mode: out[p] = Σ_i tensor[p * out_stride + i * sum_stride] * vector[i].
template <class Value>
TK_LANE_FN void contract(Value* out, int count, const Value* tensor, int out_stride, int sum_stride,
                         const Value* vector, int length) {
  TK_UNROLL for (int p = 0; p < count; ++p) {
    const Value* fibre = tensor + p * out_stride;
    Value sum = fibre[0] * vector[0];
    TK_UNROLL for (int i = 1; i < length; ++i) sum += fibre[i * sum_stride] * vector[i];
    out[p] = sum;
  }
}

// out = left ⊗ right.
template <class Value>
TK_LANE_FN void kronecker(Value* out, const Value* left, int left_count, const Value* right,
                          int right_count) {
  TK_UNROLL for (int i = 0; i < left_count; ++i) {
    const Value factor = left[i];
    TK_UNROLL for (int j = 0; j < right_count; ++j) out[i * right_count + j] = factor * right[j];
  }
}

}  // namespace tk
