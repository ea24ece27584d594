// How a lane kernel is launched: a pure function of its shape, its batch and the device's limits.
#pragma once

#include <optional>

#include "../engine/launch.h"
#include "layout.h"

namespace tk::cuda {

struct DeviceLimits {
  int architecture;  // 90 for sm_90
  int processors;
  int shared_per_block, shared_per_processor;  // bytes

  // The most multiply-adds that a processor does in a clock. Only data-centre cards are quick in
  // float64.
  int multiply_adds(Dtype dtype) const {
    const int single = architecture <= 80 ? 64 : 128;
    if (dtype == Dtype::kFloat32) return single;
    return architecture % 10 == 0 && architecture <= 100 ? single / 2 : 2;
  }
};

// Everything that one compiled lane kernel depends on.
struct Specialisation {
  LaneKernel kernel;
  Dtype dtype;
  Choices choices;
  Tuning tuning;
};

struct LaunchPlan {
  Specialisation specialisation;
  Layout layout;
  int parts;

  const Tuning& tuning() const { return specialisation.tuning; }
  bool sums_input_gradient() const {
    return tuning().parts == kByOutput && (specialisation.choices.wanted & kWantsInput);
  }
  int threads() const { return tuning().warps * kWarp; }
  int shared_bytes() const {
    return layout.shared(tuning()) * static_cast<int>(byte_size(specialisation.dtype));
  }
};

// Nothing if the shape is too large for a fused kernel, which does not depend on `samples`.
std::optional<LaunchPlan> plan_launch(LaneKernel kernel, Dtype dtype, const Shape& shape,
                                      Index samples, const DeviceLimits& limits);

// Whether the kernel compiles in a few seconds and spills little. Past that, matrix products win.
bool is_modest(LaneKernel kernel, Dtype dtype, const Shape& shape);

// The blocks for each part: `resident` in all, or more for a huge batch, but few enough to keep
// their scratch memory within bounds.
Index blocks_per_part(const LaunchPlan& plan, Index samples, Index tape_rows, Index resident);

constexpr double kLaunchClocks = 3e8;

// How a batch is cut, in samples. A display's watchdog kills a long launch, and Ctrl-C is heard
// only while the host waits.
struct Cuts {
  Index per_launch, per_wait;
};

// `sample_cost` is in multiply-adds. No launch is smaller than `resident` blocks.
Cuts cuts_of(const LaunchPlan& plan, double sample_cost, Index resident,
             const DeviceLimits& limits);

// The shared memory of a model's own expansion kernels, or 0 if it must use the general ones.
int expansion_shared_bytes(const Choices& model, Dtype dtype, const DeviceLimits& limits);

bool has_gradients(LaneKernel kernel);
bool is_adaptive(LaneKernel kernel);

}  // namespace tk::cuda
