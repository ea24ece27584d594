// Everything that a lane kernel is specialised on: run-time values on the CPU, constants on CUDA.
#pragma once

#include "ode/tableau.h"
#include "platform.h"

namespace tk {

constexpr int kMaxDegree = 16;

enum Kind : int { kTucker, kPiNet, kPolynomial, kKinds };
// Only the engine makes kFoldedV1: see engine/folding.h.
enum Variant : int { kV1, kCcp, kNcp, kNcpSkip, kVariants, kFoldedV1 = kVariants };

// Weights come in blocks, one per tensor. A model's own are numbered in the order of its tensors.
constexpr int kNoBlock = -1;
enum TuckerBlock : int { kCore, kFactors, kFactorBias, kOutput };
enum PiNetBlock : int {
  kInputWeight,
  kInputBias,
  kOutputWeight,
  kOutputBias,
  kMixWeight,
  kMixBias
};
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
enum ScalingRow : int { kCentre, kInverseScale, kRadius, kScalingRows };

// What an expansion's error is bounded for: the outputs, and the input's gradient. kErrorShares is
// [outputs, kBounded].
enum Bounded : int { kValues, kGradient, kBounded };

// The entries of kErrorBound, all squares: the most that a probe adds to a sum over the batch, the
// largest |x| at which no monomial overflows, and coefficients [degree + 1, kBounded] of |x|'s
// powers.
enum ErrorBoundEntry : int { kLargestProbe, kFarthest, kBoundTerms };

// What the caller chooses. All ints, so that a CUDA source can spell it as a list.
struct Choices {
  int kind, inputs, outputs, degree, variant, shared_factors, output_rank, bias;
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

struct Shape : Choices {
  Index block_size[kBlocks];
  int monomials, lower_monomials;  // up to the degree and to one below; 0 if they are not used

  // Tucker: `groups` sets of factors, each with `group_outputs` slices of the core. A slice is a
  // matrix whose rows are the modes before `split` and whose columns are the rest.
  int groups, group_outputs, total_rank, split;
  int core_rows, core_columns;
  int partial_rows, product_rows;  // lane values that the two halves take, all their levels
  int first_rank[kMaxDegree];      // where each mode's vector starts
  Level partial[kMaxDegree], product[kMaxDegree];

  // ODEs: the integrator's state, and the model's inputs that are sampled rather than integrated.
  int states, drives;
  Tableau tableau;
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

TK_FN constexpr int rank_product(const Choices& choices, int first, int last) {
  int product = 1;
  for (int mode = first; mode < last; ++mode) product *= choices.rank[mode];
  return product;
}

// Lays out the levels of a contraction whose matrix product takes the modes from `split` on.
TK_FN constexpr void split_core(Shape& shape, int split) {
  shape.split = split;
  int rows = 0;
  for (int mode = 0; mode <= split; ++mode) {
    shape.partial[mode] = {rows, shape.group_outputs * rank_product(shape, 0, mode)};
    rows += shape.partial[mode].size;
  }
  shape.partial_rows = rows;
  for (int mode = split; mode < shape.degree; ++mode) {
    shape.product[mode] = {rows, rank_product(shape, mode, shape.degree)};
    rows += shape.product[mode].size;
  }
  shape.product_rows = rows - shape.partial_rows;
  shape.core_rows = shape.partial[split].size;
  shape.core_columns = shape.product[split].size;
}

TK_FN constexpr void derive_tucker(Shape& shape) {
  const int cores = shape.output_rank ? shape.output_rank : shape.outputs;
  shape.groups = shape.shared_factors ? 1 : cores;
  shape.group_outputs = cores / shape.groups;
  int split = 0;
  Index least = 0;
  for (int mode = 0; mode < shape.degree; ++mode) {
    shape.first_rank[mode] = shape.total_rank;
    shape.total_rank += shape.rank[mode];
    const Index sides = Index{shape.group_outputs} * rank_product(shape, 0, mode) +
                        rank_product(shape, mode, shape.degree);
    if (mode > 0 && sides >= least) continue;
    split = mode;
    least = sides;
  }
  split_core(shape, split);
  shape.block_size[kCore] = shape.groups * shape.core_rows * shape.core_columns;
  shape.block_size[kFactors] = shape.groups * shape.total_rank * shape.inputs;
  shape.block_size[kFactorBias] = shape.bias ? shape.groups * shape.total_rank : 0;
  shape.block_size[kOutput] = shape.outputs * shape.output_rank;
}

TK_FN constexpr void derive_pinet(Shape& shape) {
  const Index width = shape.rank[0];
  const int mixes = shape.variant == kV1         ? shape.degree
                    : shape.variant == kFoldedV1 ? shape.degree - 2
                    : shape.variant == kCcp      ? 0
                                                 : shape.degree - 1;
  shape.block_size[kInputWeight] = shape.degree * width * shape.inputs;
  shape.block_size[kInputBias] = shape.degree * width;
  shape.block_size[kOutputWeight] = shape.outputs * width;
  shape.block_size[kOutputBias] = shape.outputs;
  shape.block_size[kMixWeight] = mixes * width * width;
  shape.block_size[kMixBias] = mixes * width;
}

// The choices must be within the limits of engine/limits.h, which keep these sizes in an int.
TK_FN constexpr Shape derive(const Choices& choices) {
  Shape shape{};
  static_cast<Choices&>(shape) = choices;
  if (shape.kind == kTucker) derive_tucker(shape);
  if (shape.kind == kPiNet) derive_pinet(shape);
  if (shape.kind == kPolynomial || shape.expanded) {
    shape.monomials = monomial_count(shape.inputs, shape.degree);
    shape.lower_monomials = monomial_count(shape.inputs, shape.degree - 1);
    shape.block_size[kCoefficients] = Index{shape.outputs} * shape.monomials;
  }
  if (shape.expanded) {
    shape.block_size[kScaling] = kScalingRows * shape.inputs;
    shape.block_size[kErrorBound] = kBoundTerms + (shape.degree + 1) * kBounded;
    shape.block_size[kErrorShares] = shape.outputs * kBounded;
  }
  shape.states = shape.outputs;
  if (shape.sensitivities) {
    shape.states *= 1 + shape.outputs + shape.terms;
    shape.block_size[kDerivatives] = Index{shape.outputs} * shape.outputs * shape.lower_monomials;
    shape.block_size[kTerms] = 2 * shape.terms;
  }
  shape.drives = shape.inputs - shape.outputs;
  shape.tableau = tableau(shape.method);
  return shape;
}

}  // namespace tk
