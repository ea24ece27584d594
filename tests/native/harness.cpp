#include "harness.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <limits>
#include <thread>

namespace tk::test {
namespace {

bool agree(const std::vector<double>& first, const std::vector<double>& other, double share) {
  double largest = 0;
  for (const double value : first) largest = std::max(largest, std::abs(value));
  return std::isfinite(largest) && std::ranges::equal(first, other, [&](double a, double b) {
           return std::abs(a - b) <= share * largest;
         });
}

}  // namespace

void* Run::reals(const std::vector<double>& values) {
  if (context.dtype == Dtype::kFloat64) return array(values);
  return array(std::vector<float>(values.begin(), values.end()));
}

double Run::uniform(double least, double most) {
  return std::uniform_real_distribution(least, most)(generator_);
}

void* Run::random(Index count, double least, double most) {
  std::vector<double> values(count);
  for (double& value : values) value = uniform(least, most);
  return reals(values);
}

void* Run::watch(void* reals, Index count) {
  outputs_.emplace_back(reals, count);
  return reals;
}

std::vector<double> Run::results() const {
  std::vector<double> all;
  for (const auto& [reals, count] : outputs_)
    for (Index i = 0; i < count; ++i)
      all.push_back(context.dtype == Dtype::kFloat32 ? static_cast<const float*>(reals)[i]
                                                     : static_cast<const double*>(reals)[i]);
  return all;
}

Buffer Run::allocate(Index bytes) {
  constexpr std::align_val_t kAlignment{64};
  return {std::memset(::operator new(bytes, kAlignment), 0xff, bytes),
          [](void* memory) { ::operator delete(memory, kAlignment); }};
}

void Run::parallel(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> others;
  for (int worker = 1; worker < count; ++worker) others.emplace_back(body, worker);
  body(0);
}

int check(const std::vector<Scenario>& scenarios, int variants,
          const std::function<Target(int)>& target, double ulps) {
  int failed = 0;
  for (const Scenario& scenario : scenarios) {
    const bool single = scenario.dtype == Dtype::kFloat32;
    const double rounding =
        single ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
    std::vector<double> first;
    for (int variant = 0; variant < variants; ++variant) {
      Run run(target(variant), scenario.dtype);
      scenario.body(run);
      if (variant == 0) first = run.results();
      if (agree(first, run.results(), ulps * rounding)) continue;
      std::printf("FAILED in variant %d, float%d: %s\n", variant, single ? 32 : 64,
                  scenario.name.c_str());
      ++failed;
      break;
    }
  }
  std::printf("%zu passed, %d failed\n", scenarios.size() - failed, failed);
  return failed > 0;
}

}  // namespace tk::test
