#include "models.h"

#include <algorithm>
#include <numeric>

#include "layout.h"
#include "multilinear.h"

namespace tk::cpu::wide {
namespace {

// Below these, the ordinary lanes are as fast.
constexpr Index kLeastWeights = 1 << 15, kLeastSamples = 33, kLeastComposition = 1 << 17;
// With so many weights, threads gain from sharing the products of even a few samples.
constexpr Index kManyWeights = 1 << 21, kFewSamples = 4;

Index weight_count(const Shape& shape) {
  return std::accumulate(shape.block_size, shape.block_size + kModelBlocks, Index{0});
}

bool is_wide(const Shape& shape) {
  return (shape.kind == kTucker || shape.kind == kPiNet) && !shape.expanded &&
         weight_count(shape) >= kLeastWeights;
}

Format format_of(Dtype dtype) {
  return dtype == Dtype::kFloat32 ? Format::kFloat32 : Format::kFloat64;
}

template <class Kernel, class Launch>
const typename Kernel::Args& args_of(const Launch& launch) {
  return *static_cast<const typename Kernel::Args*>(launch.args);
}

ModelArgs model_args(const LaneLaunch& launch) {
  if (launch.kernel == LaneKernel::Evaluate) {
    const auto& args = args_of<Evaluate>(launch);
    return {args.x, {}, args.y, {}};
  }
  if (launch.kernel == LaneKernel::EvaluateBackward) {
    const auto& args = args_of<EvaluateBackward>(launch);
    return {args.x, args.gx, args.gy, {}};
  }
  const auto& args = args_of<SampleLoss>(launch);
  return {args.x, args.gx, {}, args.targets};
}

const Composition& maps_of(const TeamLaunch& launch) {
  return launch.kernel == TeamKernel::Compose ? args_of<Compose>(launch)
                                              : args_of<ComposeBackward>(launch).maps;
}

// The outer matrix as a linear layer, whose samples are the columns of x and y.
BoundLayer outer_layer(Dtype dtype, const Composition& maps, int columns, void* x, void* y) {
  BoundLayer layer{};
  layer.format = format_of(dtype);
  layer.outputs = maps.rows;
  layer.rank[0] = maps.middle;
  layer.args.modes = 1;
  layer.args.x[0] = {x, 0, 1, columns};
  layer.args.y = {y, 0, 1, columns};
  layer.weights[kCore] = maps.outer.matrix;
  return layer;
}

// The biases' part of the outer matrix's gradient.
template <class Real>
void add_bias_term(const Composition& maps, void* gradient) {
  const Real* const given = static_cast<const Real*>(maps.both.bias);
  const Real* const inner = static_cast<const Real*>(maps.inner.bias);
  for (Index r = 0; r < maps.rows; ++r) {
    Real* const row = static_cast<Real*>(gradient) + r * maps.middle;
    const Real factor = given[r];
    for (int j = 0; j < maps.middle; ++j) row[j] += factor * inner[j];
  }
}

}  // namespace

bool serves(const LaneLaunch& launch) {
  return (launch.kernel == LaneKernel::Evaluate || launch.kernel == LaneKernel::EvaluateBackward ||
          launch.kernel == LaneKernel::SampleLoss) &&
         is_wide(*launch.shape) &&
         launch.samples >=
             (weight_count(*launch.shape) < kManyWeights ? kLeastSamples : kFewSamples);
}

void run(Host& host, const LaneLaunch& launch) {
  const ModelArgs args = model_args(launch);
  const bool backward = launch.kernel != LaneKernel::Evaluate;
  Job job{backward,   format_of(launch.dtype), model_layout(*launch.shape), &args, nullptr,
          launch.kept};
  Batch batch{launch.samples, {}, {}, launch.loss};
  std::ranges::copy(launch.weights, job.weights);
  std::ranges::copy(launch.gradients, batch.gradients);
  std::ranges::copy(launch.shape->block_size, batch.block_size);
  run(host, job, batch);
}

bool serves(const TeamLaunch& launch) {
  if (launch.kernel != TeamKernel::Compose && launch.kernel != TeamKernel::ComposeBackward)
    return false;
  const Composition& maps = maps_of(launch);
  return maps.columns >= 16 && Index{maps.rows} * maps.middle * maps.columns >= kLeastComposition;
}

void run(Host& host, const TeamLaunch& launch) {
  const Composition& maps = maps_of(launch);
  BoundLayer matrices =
      outer_layer(launch.dtype, maps, maps.columns, maps.inner.matrix, maps.both.matrix);
  BoundLayer biases = outer_layer(launch.dtype, maps, 1, maps.inner.bias, maps.both.bias);
  biases.weights[kLayerBias] = maps.outer.bias;
  if (launch.kernel == TeamKernel::Compose) {
    multilinear(host, matrices, maps.columns);
    return multilinear(host, biases, 1);
  }
  const auto& found = args_of<ComposeBackward>(launch);
  matrices.gradients[kCore] = found.outer.matrix;
  matrices.args.gx[0] = {found.inner.matrix, 0, 1, maps.columns};
  multilinear_backward(host, matrices, maps.columns);
  biases.gradients[kLayerBias] = found.outer.bias;
  biases.args.gx[0] = {found.inner.bias, 0, 1, 1};
  multilinear_backward(host, biases, 1);
  if (found.outer.matrix)
    (launch.dtype == Dtype::kFloat32 ? add_bias_term<float>
                                     : add_bias_term<double>)(maps, found.outer.matrix);
}

Index kept_rows(const Shape& shape) { return is_wide(shape) ? model_layout(shape).kept_rows : 0; }

}  // namespace tk::cpu::wide
