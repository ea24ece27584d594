// Lane kernels work on many samples at once, each sample in its own slot of a lane.
//
// A lane kernel is a struct with plain-data `Args`, `kGradients` (whether it sums weight gradients)
// and `template <class Lane> static void run(Lane&, const Args&)`, listed in registry.h. A `Value`
// holds one number per slot: a few SIMD vectors on the CPU, one to four scalars on CUDA. It has
// arithmetic, comparisons, choose, magnitude, root, lesser and greater. A lane offers:
//
//   weight(block, i)                    one weight
//   apply(map, in, out)                 out = W in + b
//   apply_transposed<add>(map, g, out)  out = Wᵀ g, or out += Wᵀ g (*)
//   accumulate(map, g, in)              dW += Σ g inᵀ and db += Σ g over the slots, if wanted (*)
//   add_loss(value)                     loss += Σ value over the slots
//   load(view, step, rows, count)       slots past the batch's end repeat its last sample
//   store(view, step, rows, count)      and are not stored (*)
//   valid()                             the mask of slots that hold a sample
//   each_sample(body)                   body(slot, sample) for those slots
//   at(value, slot)                     one slot's Real&
//   any(condition)                      whether it holds in any lane that shares gradients (*)
//   keep_only(mask)                     sets the other samples aside, to be run again in a later
//                                       lane; false if there are some and it cannot (*)
//   was_set_aside()                     whether this is such a later lane
//   get(rows, count, i)                 rows[i] for a run-time i, without leaving registers
//   set(rows, count, i, value)          the same, to write
//   copy_if(condition, to, from, count) the same, for whole rows; only with kScarceRows
//   count_step()                        a step has been reversed; only with kScarceRows (*)
//   run_length(variables, degree)       homogeneous_count, quickly
//   tape(row)                           this lane's checkpoint memory
//   interrupted()                       whether the user asked to stop
//   kScarceRows                         whether rows are registers: recompute rather than keep
//   kUnrollsGroups, kUnrollsStages      whether to unroll a model's groups or layers, and stages
//
// (*) These may be barriers, so every slot must reach them.
// A map always covers one whole matrix of its block; cuda/layout.h lists those matrices.
#pragma once

#include "shape.h"

namespace tk {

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
