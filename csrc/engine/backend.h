// The engine's view of a device, and of the program that calls it. Nothing here knows of torch.
#pragma once

#include <functional>
#include <memory>

#include "launch.h"

namespace tk {

using Buffer = std::shared_ptr<void>;

// The services of the caller, for the length of one call.
class Host {
 public:
  virtual ~Host() = default;

  // Memory on the call's device. It may be let go as soon as the work that uses it is queued.
  virtual Buffer allocate(Index bytes) = 0;
  virtual int threads() const = 0;
  virtual void parallel(int count, const std::function<void(int)>& body) = 0;
  // Any thread may ask. Once it is true, the call's results are never looked at.
  virtual bool interrupted() = 0;

  int device = -1;            // the CUDA device's index
  void* stream = nullptr;     // and the caller's stream on it
  bool asynchronous = false;  // whether the caller forbids waiting for the device
};

// What the planner needs to know of a device, for one launch. The unit is a multiply-add of that
// launch on the model's own weights.
struct Costs {
  double expansion_overhead, folding_overhead;  // of doing either at all
  double expansion_factor;                      // of one multiply-add of the expansion
  double polynomial_factor;                     // of one of the expanded polynomial
  double product;                               // of an elementwise one
  Index least_samples;                          // fewer take as long as this many
  Index tape_bytes;                             // checkpoint memory per slot
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual void run(Host& host, const LaneLaunch& launch) = 0;
  virtual void run(Host& host, const TeamLaunch& launch) = 0;
  virtual bool serves(int device, LaneKernel kernel, Dtype dtype, const Shape& shape) = 0;
  // Whether a kernel that serves is also one for the automatic plan.
  virtual bool suits(LaneKernel, Dtype, const Shape&) const { return true; }
  // How many of some independent items, each of a few operations, one team should take.
  virtual Index items_per_team(Index items) const { return items; }
  virtual Costs costs(const Host& host, const LaneLaunch& launch) const = 0;
  // How many times its usual price this model's expansion costs, if it misses the fast memory.
  virtual double expansion_penalty(const Host& host, const LaneLaunch& launch) const = 0;
  // Whether the launch would run on blocked matrix products, as would folding its model.
  virtual bool is_wide(const LaneLaunch&) const { return false; }

  // How many steps of a solve one launch may take; 0 for no bound.
  virtual Index rounds_per_launch(Host& host, const LaneLaunch& launch) = 0;
  // `read` waits for the device and copies to host memory, which a graph's capture does not allow.
  virtual bool capturing(Host&) { return false; }
  virtual void read(Host& host, void* to, const void* from, Index bytes) = 0;
};

struct Context {
  Backend& backend;
  Host& host;
  Dtype dtype;

  bool may_wait() const { return !host.asynchronous && !backend.capturing(host); }

  Buffer reals(Index count) const { return host.allocate(count * byte_size(dtype)); }
  Buffer doubles(Index count) const { return host.allocate(count * 8); }

  void* advanced(const void* reals, Index count) const {
    return const_cast<char*>(static_cast<const char*>(reals)) + count * byte_size(dtype);
  }

  template <class Kernel>
  void run_teams(const typename Kernel::Args& args, Index teams = 1) const {
    if (teams > 0)
      backend.run(host, TeamLaunch{KernelId<Kernel>::value, dtype, &args, sizeof args, teams});
  }
};

}  // namespace tk
