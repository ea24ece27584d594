// Everything that a lane kernel is specialised on: run-time values on the CPU, constants on CUDA.
#pragma once

#include "ode/tableau.h"
#include "platform.h"

namespace tk {

constexpr int kMaxDegree = 16;

// Weights come in blocks, one per tensor. A model numbers its own from zero.
constexpr int kNoBlock = -1;
enum SensitivityBlock : int { kDerivatives, kTerms };
enum Block : int {
  kModelBlocks = 6,
  kCoefficients = kModelBlocks,  // a polynomial's own, or a model's expansion
  kScaling,                      // the variables of that expansion
  kErrorBound,                   // the bound on its rounding error: see expand/guard.h
  kErrorShares,                  // and each output's share of that bound
  kBlocks
};
constexpr int kWantsInput = 1 << kBlocks;

// The rows of kScaling, each with one value per input. The expansion is a polynomial in
// (x - centre) * inverse_scale, which a solve trusts where |x - centre| <= radius.
enum ScalingRow : int { kCentre, kScale, kInverseScale, kRadius, kScalingRows };

// What an expansion's error is bounded for: the outputs, and the input's gradient. kErrorShares is
// [outputs, kBounded].
enum Bounded : int { kValues, kGradient, kBounded };

// The entries of kErrorBound, all squares: the most that a probe adds to a sum over the batch, the
// largest |x| at which no monomial overflows, and coefficients [degree + 1, kBounded] of |x|'s
// powers.
enum ErrorBoundEntry : int { kLargestProbe, kFarthest, kBoundTerms };

// What the caller chooses. All ints, so that a CUDA source can spell it as a list.
struct Choices {
  int kind, inputs, outputs, degree;
  int variant, shared_factors, output_rank, bias;  // each model reads the options that it has
  int rank[kMaxDegree];
  int method;
  int sensitivities, terms;  // whether the state carries derivatives, and for how many terms
  int expanded;
  int wanted;  // bit b asks for block b's gradient, and kWantsInput for the input's
};

// Some rows of a contraction's working memory: see models/contraction.h.
struct Level {
  int first, size;
};

// What the planners must know of a model, apart from its weights. Estimates are enough.
struct Footprint {
  Index products;                     // elementwise ones, in one sample's forward pass
  Index forward_rows, backward_rows;  // lane values that a pass keeps at once
  Index unrolled_weights;             // those that the code names, if groups or layers are a loop
  bool separable;  // whether each output is a model with its own slice of each weight
};

struct Shape : Choices {
  Index block_size[kBlocks];
  Footprint footprint;
  int monomials, lower_monomials;  // up to the degree and to one below; 0 if they are not used

  // A core (models/contraction.h): `groups` sets of factors, each with `group_outputs` slices of
  // the core. A slice is a matrix whose rows are the modes before `split` and whose columns are the
  // rest.
  int groups, group_outputs, total_rank, split;
  int core_rows, core_columns;
  int partial_rows, product_rows;  // lane values that the two halves take, all their levels
  int first_rank[kMaxDegree];      // where each mode's vector starts
  Level partial[kMaxDegree], product[kMaxDegree];

  // ODEs: the integrator's state, and the model's inputs that are sampled rather than integrated.
  int states, sampled_inputs;
  TableauSizes tableau;
};

// out = W in + b, with W [rows, columns] and b at these offsets in their blocks.
struct Map {
  int rows, columns;
  int block, offset;
  int bias_block, bias_offset;
};

// A strided array [step, sample, item] in the caller's memory. A stride of 0 repeats.
struct View {
  void* data;
  Index step, sample, item;

  template <class T>
  TK_FN T& at(Index step_index, Index sample_index, Index item_index) const {
    return static_cast<T*>(data)[step_index * step + sample_index * sample + item_index * item];
  }
};

// Monomials of exactly this degree.
TK_FN constexpr int homogeneous_count(int variables, int degree) {
  Index count = 1;
  for (int k = 1; k <= degree; ++k) count = count * (variables + k - 1) / k;
  return static_cast<int>(count);
}

TK_FN constexpr int monomial_count(int variables, int degree) {
  return degree < 0 ? 0 : homogeneous_count(variables + 1, degree);
}

}  // namespace tk
