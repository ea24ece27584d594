// Every CPU kernel on random shapes and ragged batches, with each instruction set that is here.
#include <algorithm>

#include "../../csrc/cpu/backend.h"
#include "scenarios.h"

using namespace tk;
using namespace tk::test;

namespace {

std::mt19937 generator;

// The CPU, but with solves cut into legs as they are on a GPU, here of a step or two.
class ShortLegs final : public Backend {
 public:
  void run(Host& host, const LaneLaunch& launch) override { cpu::backend().run(host, launch); }
  void run(Host& host, const TeamLaunch& launch) override { cpu::backend().run(host, launch); }
  bool serves(int, LaneKernel, Dtype, const Shape&) override { return true; }
  Costs costs(const Host& host, const LaneLaunch& launch) const override {
    return cpu::backend().costs(host, launch);
  }
  double expansion_penalty(const Host& host, const LaneLaunch& launch) const override {
    return cpu::backend().expansion_penalty(host, launch);
  }
  Index rounds_per_launch(Host&, const LaneLaunch& launch) override {
    return launch.samples % 2 ? 1 : 6;
  }
  void read(Host& host, void* to, const void* from, Index bytes) override {
    cpu::backend().read(host, to, from, bytes);
  }
};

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
  all.push_back(adaptive_solve(few, dtype == Dtype::kFloat64 && pick({0, 0, 1}) ? Method::dop853
                                    : pick({0, 1})                              ? Method::dopri5
                                                                                : Method::tsit5));
  all.push_back(kind == kPolynomial ? sensitivities(few) : coefficient_pullback(few));
}

void add_layers(std::vector<Scenario>& all, Dtype dtype) {
  for (int layer = 0; layer < 20; ++layer) {
    const bool cp = pick({0, 0, 1});
    std::vector<int> ranks(pick({2, 3, 3, 4}));
    for (int& rank : ranks) rank = pick({1, 2, 7, 9, 16});
    if (cp) std::ranges::fill(ranks, ranks[0]);
    const Index samples = pick({0, 1, 17, 70, 333});
    all.push_back(multilinear_layer(dtype, ranks, cp ? 131 : pick({0, 0, 5, 131}), cp, samples));
    if (dtype == Dtype::kFloat32) all.push_back(bfloat16_core(ranks, samples));
  }
  // Past a cache block on each axis, with threads that share the products.
  for (const std::vector<int>& sizes :
       {std::vector{515, 3, 32}, {9, 3, 523}, {8, 263, 32}, {1, 261, 131}, {131, 517}}) {
    all.push_back(multilinear_layer(dtype, sizes, 0, false, 35));
    if (dtype == Dtype::kFloat32) all.push_back(bfloat16_core(sizes, 35));
  }
}

}  // namespace

int main() {
  constexpr int kModels = 30;
  std::vector<Scenario> all;
  for (const Dtype dtype : {Dtype::kFloat32, Dtype::kFloat64}) {
    for (int model = 0; model < kModels; ++model) add_model(all, dtype);
    add_layers(all, dtype);
    // Wide models, whose threads take samples or share products.
    for (const Index samples : {33, 330}) {
      for (const std::vector<int64_t>& code :
           {std::vector<int64_t>{kPiNet, 131, 17, 3, pick({kV1, kNcp, kNcp, kNcpSkip}), 0, 0, 1,
                                 129},
            {kTucker, 29, 131, 2, 0, 0, 0, 1, 5, 4},
            {kTucker, 130, 5, 3, 0, 1, 97, 1, 3, 7, 16}})
        all.push_back(evaluation({code, dtype, Plan::kContract, samples}, pick({0, 1})));
    }
    // Enough samples to fold a PiNet.
    all.push_back(
        evaluation({{kPiNet, 3, 2, 3, kV1, 0, 0, 1, 37}, dtype, Plan::kContract, 3000}, true));
    // More steps than one level of checkpoints holds.
    all.push_back(fixed_solve({{kPolynomial, 9, 9, 1, 0, 0, 0, 1}, dtype, Plan::kAuto, 1},
                              Method::euler, 9000));
    for (const int states : {1, 3, 11})
      for (const int columns : {1, 13, 300}) all.push_back(kalman_filter(dtype, states, columns));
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
  const int failed = check(all, sets.size(), target, 1000);

  std::erase_if(all, [](const Scenario& each) {
    return !each.name.starts_with("fixed") && !each.name.starts_with("adaptive");
  });
  ShortLegs short_legs;
  const auto legs = [&](int variant) { return Target{variant ? short_legs : cpu::backend()}; };
  return check(all, 2, legs, 1000) || failed;
}
