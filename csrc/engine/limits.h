// The sizes past which a call is refused, and the check of an architecture against them.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "../kernels/models/list.h"

namespace tk {

constexpr Index kMaxFeatures = 1 << 16;
constexpr Index kMaxWeights = 1 << 28;
constexpr Index kMaxMonomials = 1 << 20;
constexpr Index kMaxStates = 1 << 18;       // of an ODE with its sensitivities
constexpr Index kMaxTimes = (1 << 24) - 1;  // a float32 lane counts them exactly
constexpr Index kMaxSteps = (Index{1} << 31) - 1;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  std::string message;
  const auto append = [&](const auto& part) {
    if constexpr (std::is_arithmetic_v<std::decay_t<decltype(part)>>) {
      message += std::to_string(part);
    } else {
      message += part;
    }
  };
  (append(parts), ...);
  throw std::invalid_argument(message);
}

template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) refuse(parts...);
}

// In double, so that a count past the limit cannot overflow.
double monomials_of(const Choices& choices);

// Reads [kind, inputs, outputs, degree, variant, shared_factors, output_rank, bias, *ranks].
Choices parse_choices(const std::vector<int64_t>& code);
// The same for a model that is to be run, which must not have too many weights.
Choices parse_architecture(const std::vector<int64_t>& code);

// The blocks that hold the model's tensors, in the tensors' order.
std::vector<int> weight_blocks(const Choices& choices);

}  // namespace tk
