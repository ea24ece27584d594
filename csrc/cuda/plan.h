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
  int threads() const { return tuning().warps * kWarp; }
  int shared_bytes() const {
    return layout.shared(tuning()) * static_cast<int>(byte_size(specialisation.dtype));
  }
};

// Nothing if the shape is too large for a fused kernel, which does not depend on `samples`.
std::optional<LaunchPlan> plan_launch(LaneKernel kernel, Dtype dtype, const Shape& shape,
                                      Index samples, const DeviceLimits& limits);

// The blocks for each part: `resident` in all, or more for a huge batch, but few enough to keep
// their scratch memory within bounds.
Index blocks_per_part(const LaunchPlan& plan, Index samples, Index tape_rows, Index resident);

bool has_gradients(LaneKernel kernel);
bool is_adaptive(LaneKernel kernel);

}  // namespace tk::cuda
