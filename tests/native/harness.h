// A caller for the engine without torch. Every array is an allocation of its own exact size, so a
// sanitizer sees any access outside it, and whatever is not an input starts as NaN.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "../../csrc/engine/backend.h"

namespace tk::test {

struct Target {
  Backend& backend;
  int device = -1;
  void* stream = nullptr;
};

class Run final : public Host {
 public:
  Run(const Target& target, Dtype dtype) : context{target.backend, *this, dtype} {
    device = target.device;
    stream = target.stream;
  }

  template <class T>
  T* array(const std::vector<T>& values) {
    T* const memory = static_cast<T*>(keep(values.size() * sizeof(T)));
    std::copy(values.begin(), values.end(), memory);
    return memory;
  }

  // These hold numbers of the run's dtype. What `output` gives becomes a part of the results.
  void* reals(const std::vector<double>& values);
  void* random(Index count, double least, double most);
  void* output(Index count) { return watch(keep(count * byte_size(context.dtype)), count); }
  void* watch(void* reals, Index count);

  double uniform(double least, double most);
  std::vector<double> results() const;

  Buffer allocate(Index bytes) override;
  int threads() const override { return 3; }
  void parallel(int count, const std::function<void(int)>& body) override;
  bool interrupted() override { return false; }

  const Context context;

 private:
  void* keep(Index bytes) { return arrays_.emplace_back(allocate(bytes)).get(); }

  std::mt19937 generator_;
  std::vector<Buffer> arrays_;
  std::vector<std::pair<const void*, Index>> outputs_;
};

struct Scenario {
  std::string name;
  Dtype dtype;
  std::function<void(Run&)> body;
};

// Runs each scenario `variants` times, on `target(variant)`. A scenario passes if its results are
// finite and the same each time, within `ulps` roundings of the largest. Returns an exit status.
int check(const std::vector<Scenario>& scenarios, int variants,
          const std::function<Target(int)>& target, double ulps);

}  // namespace tk::test
