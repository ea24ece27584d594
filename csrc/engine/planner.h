// Chooses between the contract and expand plans for one call.
#pragma once

#include "expansion.h"
#include "folding.h"

namespace tk {

enum class Plan : int { kAuto, kContract, kExpand };

// An elementwise product is bound by loads and stores, so it costs several multiply-adds.
constexpr double kProductCost = 3;

// Multiply-adds, roughly, of one sample's pass through the shape's model or its expansion.
double model_cost(const Shape& shape);

// The shape as the expand plan runs it.
Shape expanded_shape(const Shape& shape);

// Whether the launch should fold its model, if it does not expand it.
bool should_fold(const Context& context, const LaneLaunch& launch);

// The expansion's program if the launch should use it. Throws if kExpand cannot serve.
std::optional<Program> choose_expansion(const Context& context, Plan plan,
                                        const LaneLaunch& launch);

}  // namespace tk
