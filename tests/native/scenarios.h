// Each of the engine's operations on random data, forwards and backwards.
#pragma once

#include "../../csrc/engine/engine.h"
#include "harness.h"

namespace tk::test {

struct Case {
  std::vector<int64_t> architecture;  // as parse_architecture reads it
  Dtype dtype;
  Plan plan;
  Index samples;
};

Scenario evaluation(const Case& given, bool wants_input);
Scenario coefficient_pullback(const Case& given);
Scenario quadratic_loss(const Case& given);
// On samples or, with substeps, on windows of trajectories.
Scenario adam(const Case& given, Index substeps);
Scenario fixed_solve(const Case& given, Method method, Index substeps);
Scenario adaptive_solve(const Case& given, Method method);
Scenario sensitivities(const Case& given);

// These two run only on the CPU. `ranks` starts with the output's; with `features`, every mode has
// a factor of that length.
Scenario multilinear_layer(Dtype dtype, const std::vector<int>& ranks, int features, bool cp,
                           Index samples);
Scenario bfloat16_core(const std::vector<int>& sizes, Index samples);

Scenario kalman_filter(Dtype dtype, int states, int columns);

Scenario csid_products(Dtype dtype, Index samples, int rank);
Scenario csid_sweep(Dtype dtype, Index samples, int rank, bool by_row);

}  // namespace tk::test
