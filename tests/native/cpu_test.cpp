// Every CPU kernel on random shapes and ragged batches, with each instruction set that is here.
#include "../../csrc/cpu/backend.h"
#include "scenarios.h"

using namespace tk;
using namespace tk::test;

namespace {

std::mt19937 generator;

int64_t pick(std::initializer_list<int64_t> values) {
  return values.begin()[generator() % values.size()];
}

std::vector<int64_t> random_architecture(int64_t kind, int64_t inputs, int64_t outputs) {
  const int64_t degree = pick({1, 2, 3, 4});
  if (kind == kPolynomial) return {kind, inputs, outputs, degree - 1, 0, 0, 0, 1};
  if (kind == kPiNet)
    return {kind,
            inputs,
            outputs,
            degree,
            pick({kV1, kCcp, kNcp, kNcpSkip}),
            0,
            0,
            1,
            pick({1, 2, 5, 8, 13, 37})};
  std::vector<int64_t> code{kind, inputs,       outputs,         degree,
                            0,    pick({0, 1}), pick({0, 1, 3}), pick({0, 1, 1})};
  for (int mode = 0; mode < degree; ++mode) code.push_back(pick({1, 2, 3, 5}));
  return code;
}

void add_model(std::vector<Scenario>& all, Dtype dtype) {
  const int64_t kind = pick({kTucker, kTucker, kPiNet, kPolynomial});
  const int64_t outputs = pick({1, 2, 3, 5}), drives = pick({0, 0, 1, 4});
  const Case given{random_architecture(kind, outputs + drives, outputs), dtype,
                   drives == 0 && pick({0, 1}) ? Plan::kExpand : Plan::kContract,
                   pick({1, 3, 17, 64, 70, 600})};
  Case few = given;
  few.samples = given.samples == 600 ? 0 : given.samples;
  Case wide = given;
  wide.architecture = random_architecture(kind, pick({1, 2, 7}), pick({4, 11}));
  all.push_back(evaluation(wide, pick({0, 1})));
  all.push_back(quadratic_loss(given));
  all.push_back(adam(given, pick({0, 0, 2})));
  all.push_back(fixed_solve(few, static_cast<Method>(generator() % kMethods), pick({1, 3})));
  all.push_back(adaptive_solve(few, pick({0, 1}) ? Method::dopri5 : Method::tsit5));
  all.push_back(kind == kPolynomial ? sensitivities(few) : coefficient_pullback(few));
}

}  // namespace

int main() {
  constexpr int kModels = 30;
  std::vector<Scenario> all;
  for (const Dtype dtype : {Dtype::kFloat32, Dtype::kFloat64}) {
    for (int model = 0; model < kModels; ++model) add_model(all, dtype);
    // Enough samples to fold a PiNet.
    all.push_back(
        evaluation({{kPiNet, 3, 2, 3, kV1, 0, 0, 1, 37}, dtype, Plan::kContract, 3000}, true));
    // More steps than one level of checkpoints holds.
    all.push_back(fixed_solve({{kPolynomial, 9, 9, 1, 0, 0, 0, 1}, dtype, Plan::kAuto, 1},
                              Method::euler, 9000));
    for (const int rank : {1, 13, 70}) all.push_back(csid_products(dtype, pick({1, 300}), rank));
    for (const int rank : {8, 24, 64})
      for (const bool by_row : {false, true})
        all.push_back(csid_sweep(dtype, pick({2, 700}), rank, by_row));
  }
  const std::vector<std::string> sets = cpu::instruction_sets();
  const auto target = [&](int variant) {
    cpu::use_instruction_set(sets[variant]);
    return Target{cpu::backend()};
  };
  return check(all, sets.size(), target, 1000);
}
