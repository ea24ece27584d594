// Every model. Each has a header with its traits (traits.h) and its passes (model.h).
#pragma once

#include "pinet.h"
#include "polynomial.h"
#include "tucker.h"

// Exported programs hold a model's place in this list, so a new one goes at the end.
#define TK_MODELS(X) X(Tucker) X(PiNet) X(Polynomial)

namespace tk {

#define TK_KIND(Name) k##Name,
enum Kind : int { TK_MODELS(TK_KIND) kKinds };
#undef TK_KIND

// Calls body(traits) with this kind's traits.
template <class Body>
TK_FN constexpr void with_traits(int kind, const Body& body) {
#define TK_CASE(Name)                       \
  static_assert(ModelTraits<Name##Traits>); \
  if (kind == k##Name) body(Name##Traits{});
  TK_MODELS(TK_CASE)
#undef TK_CASE
}

// Calls add(name, block, axes) for each of the model's weights.
template <class Add>
TK_FN constexpr void each_weight(const Choices& choices, const Add& add) {
  with_traits(choices.kind, [&](auto traits) TK_LAMBDA { traits.weights(choices, add); });
}

// The steps that multiply the model out.
TK_FN constexpr ProgramWriter written_program(const Shape& shape, int column_step) {
  ProgramWriter writer(shape, column_step);
  with_traits(shape.kind,
              [&](auto traits) TK_LAMBDA { writer.finish(traits.expand(shape, writer)); });
  return writer;
}

// The choices must be within the limits of engine/limits.h, which keep these sizes in an int.
TK_FN constexpr Shape derive(const Choices& choices) {
  Shape shape{};
  static_cast<Choices&>(shape) = choices;
  each_weight(choices, [&](const char*, int block, const Axes& axes) TK_LAMBDA {
    shape.block_size[block] = static_cast<Index>(axes.numbers());
  });
  with_traits(shape.kind, [&](auto traits) TK_LAMBDA { shape.footprint = traits.derive(shape); });
  if (shape.expanded) {
    PolynomialTraits::derive(shape);
    shape.block_size[kCoefficients] = Index{shape.outputs} * shape.monomials;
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
  shape.sampled_inputs = shape.inputs - shape.outputs;
  shape.tableau = tableau_sizes(shape.method);
  return shape;
}

}  // namespace tk
