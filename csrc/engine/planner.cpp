#include "planner.h"

#include "limits.h"

namespace tk {
namespace {

double polynomial_cost(const Shape& shape, double monomials, double product = kProductCost) {
  return (shape.outputs + product) * monomials + 2 * product * shape.inputs * shape.degree;
}

bool has_weight_gradients(const Shape& shape) { return shape.wanted & ~kWantsInput; }

bool reverses_another(LaneKernel kernel) {
  return kernel == LaneKernel::EvaluateBackward || kernel == LaneKernel::FixedBackward ||
         kernel == LaneKernel::AdaptiveBackward;
}

// Of work that is done once a call, with its reverse, in multiply-adds of a lane kernel.
double price_of(double cost, const Costs& costs, const Shape& shape) {
  const double passes = has_weight_gradients(shape) ? 2.5 : 1;
  return passes * costs.expansion_factor * cost;
}

}  // namespace

double model_cost(const Shape& shape) {
  if (shape.sensitivities)
    return polynomial_cost(shape, shape.monomials) +
           static_cast<double>(shape.block_size[kDerivatives]) +
           kProductCost * shape.states * shape.outputs;
  if (shape.monomials) return polynomial_cost(shape, shape.monomials);
  double weights = 0;
  for (int block = 0; block < kModelBlocks; ++block)
    weights += static_cast<double>(shape.block_size[block]);
  return weights + kProductCost * static_cast<double>(shape.footprint.products);
}

Shape expanded_shape(const Shape& shape) {
  Choices choices = shape;
  choices.expanded = 1;
  if (has_weight_gradients(shape)) choices.wanted |= 1 << kCoefficients;
  return derive(choices);
}

bool should_fold(const Context& context, const LaneLaunch& launch) {
  const Shape& shape = *launch.shape;
  if (!can_fold(shape)) return false;
  const double mixing = static_cast<double>(folded_ends(shape)) * shape.rank[0] * shape.rank[0];
  const double samples = static_cast<double>(launch.samples);
  // A forward and a backward pass fold in four products, and use each matrix in three. They must
  // agree, or the second cannot use what the first has kept.
  if (context.backend.is_wide(launch)) return 3 * mixing * (samples - 32) > 4 * folding_cost(shape);
  // A narrow ncp has too little to gain.
  if (shape.variant != kV1) return false;
  const double saving = mixing * launch.evaluations * samples;
  // Its plain loops over rows cost a third of what the expansion's do.
  const Costs costs = context.backend.costs(context.host, launch);
  return saving > costs.folding_overhead + price_of(folding_cost(shape) / 3, costs, shape) &&
         context.backend.serves(context.host.device, launch.kernel, context.dtype,
                                folded_shape(shape));
}

std::optional<Program> choose_expansion(const Context& context, Plan plan,
                                        const LaneLaunch& launch) {
  const Shape& shape = *launch.shape;
  if (plan == Plan::kContract || shape.kind == kPolynomial || launch.samples == 0)
    return std::nullopt;
  const Costs costs = context.backend.costs(context.host, launch);
  const double contracted = launch.model_cost + (costs.product - kProductCost) *
                                                    static_cast<double>(shape.footprint.products);
  const double expanded =
      costs.polynomial_factor * polynomial_cost(shape, monomials_of(shape), costs.product);
  const double saving = (contracted - expanded) * launch.evaluations *
                        static_cast<double>(greater(launch.samples, costs.least_samples));
  // A solve's radius comes from its starts, and too few of them say nothing of where it will go.
  const bool probed = launch.samples >= kProbes;
  if (plan == Plan::kAuto && (saving < costs.expansion_overhead || !probed)) return std::nullopt;

  const std::optional<Program> program = expansion_program(shape);
  const bool serves = program && context.backend.serves(context.host.device, launch.kernel,
                                                        context.dtype, expanded_shape(shape));
  if (plan == Plan::kExpand && serves) return program;
  // A reverse pass takes more registers, and must not refuse what its forward pass accepted.
  require(plan != Plan::kExpand || reverses_another(launch.kernel),
          "the expand plan cannot serve this model: its expansion is too large");
  if (!serves || !context.backend.suits(launch.kernel, context.dtype, expanded_shape(shape)))
    return std::nullopt;
  const double cost =
      expansion_cost(*program) * context.backend.expansion_penalty(context.host, launch);
  return saving > costs.expansion_overhead + price_of(cost, costs, shape) ? program : std::nullopt;
}

}  // namespace tk
