// What the engine asks a back end to run. Plain data, shared by the CPU and CUDA back ends.
#pragma once

#include "../kernels/registry.h"

namespace tk {

enum class Dtype : int { kFloat32, kFloat64 };

TK_FN constexpr Index byte_size(Dtype dtype) { return dtype == Dtype::kFloat32 ? 4 : 8; }

struct LaneLaunch {
  LaneKernel kernel;
  Dtype dtype;
  const Shape* shape;
  const void* args;
  Index args_bytes;
  Index samples;
  const void* weights[kBlocks];
  // The back end overwrites gradients[b] for each bit b of shape->wanted, and `loss` unless it is
  // null. Both are sums over the samples, taken in a fixed order; zeros if there are no samples.
  void* gradients[kBlocks];
  void* loss;
  Index tape_rows;     // lane values of checkpoint memory that each lane in flight needs
  double model_cost;   // multiply-adds, roughly, of one sample's pass through the model
  double evaluations;  // such passes per sample, roughly
  void* kept;          // null, or activations that a wide forward pass keeps for the backward one
};

struct TeamLaunch {
  TeamKernel kernel;
  Dtype dtype;
  const void* args;
  Index args_bytes;
  Index teams;
  const Choices* model = nullptr;  // of an expansion that is worth compiling for its model
};

}  // namespace tk
