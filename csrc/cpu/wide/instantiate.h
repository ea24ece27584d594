// The wide plan's kernels for one instruction set.
#pragma once

#include "../../kernels/models/list.h"
#include "layer.h"

namespace tk::cpu::TK_ISA::wide {

template <class Model, class Lane>
TK_STAGE void run_model(Lane& lane, const ModelArgs& args, bool backward) {
  TK_SHAPE;
  TK_ROWS(x, shape.inputs);
  TK_ROWS(y, shape.outputs);
  lane.load(args.x, 0, x, shape.inputs);
  if (!backward) {
    Model::forward(lane, x, y);
    return lane.store(args.y, 0, y, shape.outputs);
  }
  TK_ROWS(room, args.gx.data ? shape.inputs : 0);
  const auto gx = args.gx.data ? room : nullptr;
  if (args.targets.values.data) {
    TK_ROWS(targets, 2 * shape.outputs);
    SquaredError<Lane> error(lane, args.targets, 0, targets);
    Model::backward(lane, x, y, gx, &error);
    error.finish(lane);
  } else {
    lane.load(args.y, 0, y, shape.outputs);
    Model::backward(lane, x, y, gx, static_cast<SquaredError<Lane>*>(nullptr));
  }
  if (gx) lane.store(args.gx, 0, gx, shape.inputs);
}

template <class Stored, int kVectors>
TK_STAGE void run_lane(const Job& job, Task& task) {
  using Own = Lane<Stored, kVectors>;
  Own lane(job, task);
  if (job.layer)
    return (job.backward ? Layer<Own>::backward : Layer<Own>::forward)(lane, *job.layer);
  // The polynomial models do not compute in half precision.
  if constexpr (!Operands<Stored>::kPairs) {
    if (lane.shape().kind == kTucker) run_model<Tucker<Own>>(lane, *job.model, job.backward);
    if (lane.shape().kind == kPiNet) run_model<PiNet<Own>>(lane, *job.model, job.backward);
  }
}

template <class Stored>
TK_FN void run_stored(const Job& job, Task& task) {
  return job.lane_vectors == kLongLane ? run_lane<Stored, kLongLane>(job, task)
                                       : run_lane<Stored, kShortLane>(job, task);
}

template <bool kHasPairs>
void run_task(const Job& job, Task& task) {
  if constexpr (kHasPairs)
    if (job.format == Format::kBfloat16) return run_stored<Bfloat16>(job, task);
  job.format == Format::kFloat32 ? run_stored<float>(job, task) : run_stored<double>(job, task);
}

static void merge_sums(Format format, const Sum& to, Index first, const void* from, Index count) {
  if (format != Format::kFloat64) return merge(to, first, static_cast<const float*>(from), count);
  merge(to, first, static_cast<const double*>(from), count);
}

extern const Kernels kKernels;
const Kernels kKernels{kVectorBytes, run_task<kVectorBytes == 64>, merge_sums};

}  // namespace tk::cpu::TK_ISA::wide
