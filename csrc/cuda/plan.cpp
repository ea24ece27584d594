#include "plan.h"

#include <algorithm>

namespace tk::cuda {
namespace {

// Registers for rows and held sums. The rest of a thread's 255 go to addresses and loop counters.
constexpr Index kRegisters = 200;
// What a kernel may use where it has the choice, so that more warps stay resident.
constexpr Index kModestRegisters = 112;
// Past the first pair the rows begin to live in local memory, and the time to compile climbs
// steeply. Past the second, a kernel is no use even where the other choice is plain PyTorch.
constexpr Index kModestRowRegisters = 384, kModestUnrolled = 2000;
constexpr Index kMostRowRegisters = 768, kMostUnrolled = 3600;
constexpr Index kSmallModel = 128;    // weights, for which every loop is worth unrolling
constexpr Index kSharedModel = 4096;  // weights, for which every warp's sums fit in shared memory
constexpr int kMostSlots = 4, kMostTangents = 4;
constexpr int kBusyWarps = 16;      // per processor
constexpr Index kMostTiles = 1024;  // per block, or its float sums would drift
constexpr Index kMostScratchBytes = Index{512} << 20;
constexpr double kUsualShareOfPeak = 0.25;
constexpr double kCacheBytesPerProcessor = 256 << 10;  // of L2, for the terms of a sum

Index factor_weights(const Shape& shape) {
  Index count = 0;
  for (int block = 0; block < kModelBlocks; ++block) count += shape.block_size[block];
  return count;
}

// The weights of the model that most samples go through.
Index hot_weights(const Shape& shape) {
  if (shape.sensitivities) return shape.block_size[kCoefficients] + shape.block_size[kDerivatives];
  return shape.monomials ? shape.block_size[kCoefficients] : factor_weights(shape);
}

// The multiply-adds that one pass through the model spells out, with its groups or layers in a
// loop.
Index unrolled_weights(const Shape& shape) {
  return (shape.monomials ? hot_weights(shape) : 0) + shape.footprint.unrolled_weights;
}

// The lane values that a pass through the model keeps at once, roughly.
Index model_rows(const Shape& shape, bool backward) {
  const Index ends = (Index{shape.inputs} + shape.outputs) * (backward ? 2 : 1);
  // Monomials of the top degree are used as they are made, unless they are used twice.
  Index rows = shape.lower_monomials + (backward ? shape.monomials : 0);
  if (shape.sensitivities) rows = shape.monomials + Index{shape.outputs} * shape.outputs;
  return ends +
         std::max(rows, backward ? shape.footprint.backward_rows : shape.footprint.forward_rows);
}

// The same for the integrator around it, counting its 64-bit counters and clocks.
Index solver_rows(LaneKernel kernel, const Shape& shape) {
  const Index slopes =
      shape.tableau.stages + (is_adaptive(kernel) ? 1 + shape.tableau.dense_stages : 0);
  const Index step = (slopes + 2) * shape.states + shape.sampled_inputs * kCubicTerms;
  switch (kernel) {
    case LaneKernel::FixedSolve:
      return step + 8;
    case LaneKernel::FixedBackward:
    case LaneKernel::WindowLoss:
      return 2 * step + 32;
    case LaneKernel::AdaptiveSolve:
      return step + 40;
    case LaneKernel::AdaptiveBackward:
      return 2 * step + 3 * shape.states + 72;
    default:
      return 0;
  }
}

class Planner {
 public:
  Planner(LaneKernel kernel, Dtype dtype, const Shape& shape, Index samples,
          const DeviceLimits& limits)
      : kernel_(kernel),
        dtype_(dtype),
        gradients_(has_gradients(kernel)),
        words_(byte_size(dtype) / 4),
        whole_(shape),
        samples_(samples),
        limits_(limits) {}

  std::optional<LaunchPlan> plan() {
    Choices choices = whole_;
    if (whole_.sensitivities) {
      choices.terms = 0;
      split_tangents();
    }
    if (!fits(part_shape(whole_, tuning_))) return std::nullopt;
    if (splits_outputs()) tuning_.parts = kByOutput;
    const Shape shape = part_shape(whole_, tuning_);
    tuning_.held = gradients_ && can_hold(shape) ? hot_blocks(shape) : 0;
    const bool small = hot_weights(shape) <= kSmallModel;
    tuning_.unrolls_groups = !shape.expanded && (small || tuning_.held);
    tuning_.unrolls_stages = small && !shape.expanded && kernel_ == LaneKernel::FixedSolve;
    tuning_.hoists_weights =
        !gradients_ && !shape.expanded &&
        hot_weights(shape) * words_ + row_registers(shape) <= kRegisters * 3 / 4;
    tuning_.slots = most_slots(shape);
    // On a large batch, the moves that a loop over layers or outputs takes are worth a longer code.
    if (reverses_samples(shape) && tuning_.slots > 1)
      tuning_.unrolls_groups |= tuning_.slots * hot_weights(shape) <= kModestUnrolled;
    for (; tuning_.slots > 0; tuning_.slots /= 2)
      if (const std::optional<Layout> layout = fit_shared_memory(shape))
        return LaunchPlan{{kernel_, dtype_, choices, tuning_}, *layout, parts()};
    return std::nullopt;
  }

 private:
  Index row_registers(const Shape& shape) const {
    return (model_rows(shape, gradients_) + solver_rows(kernel_, shape)) * words_;
  }

  bool fits(const Shape& shape) const {
    return row_registers(shape) <= kMostRowRegisters && unrolled_weights(shape) <= kMostUnrolled &&
           hot_weights(shape) * words_ * 4 <= limits_.shared_per_block &&
           factor_weights(shape) * words_ * 4 <= limits_.shared_per_block;
  }

  bool reverses_samples(const Shape& shape) const {
    return gradients_ && !shape.expanded && solver_rows(kernel_, shape) == 0;
  }

  int parts() const {
    if (tuning_.parts == kByTangents)
      return divide_up(whole_.outputs + whole_.terms, tuning_.tangents);
    return tuning_.parts == kByOutput ? whole_.outputs : 1;
  }

  bool keeps_busy(Index samples_per_warp) const {
    return samples_ * parts() >= samples_per_warp * kBusyWarps * limits_.processors;
  }

  void split_tangents() {
    tuning_.parts = kByTangents;
    tuning_.tangents = kMostTangents;
    while (tuning_.tangents > 1 && row_registers(part_shape(whole_, tuning_)) > kRegisters)
      --tuning_.tangents;
  }

  // Outputs with weights of their own need no common work.
  bool splits_outputs() const {
    if (!whole_.footprint.separable || whole_.outputs == 1) return false;
    if (solver_rows(kernel_, whole_) > 0) return false;
    if (whole_.wanted & kWantsInput) {
      // An expansion's guard judges the input's gradient, so it must see all of it.
      if (whole_.expanded) return false;
      // Adding up the parts' terms is a pass over memory, which a small model would notice.
      if (hot_weights(whole_) * words_ <= kSharedModel && keeps_busy(kWarp)) return false;
    }
    // Blocks that write one output each waste bandwidth, which only a small batch has to spare.
    if (!gradients_)
      return !whole_.monomials && hot_weights(whole_) > kSmallModel && !keeps_busy(kWarp);
    if (can_hold(whole_)) return false;
    // Each part would repeat the monomials, which pays only if it can then hold its gradient.
    Tuning split = tuning_;
    split.parts = kByOutput;
    return !whole_.monomials || can_hold(part_shape(whole_, split));
  }

  static int hot_blocks(const Shape& shape) {
    return shape.monomials ? 1 << kCoefficients : (1 << kModelBlocks) - 1;
  }

  bool can_hold(const Shape& shape) const {
    // The factors behind an expansion are staged, which takes a tile and its operands.
    const Index staging = shape.expanded ? 2 * kMostTileSums : 0;
    return (hot_weights(shape) + staging) * words_ + row_registers(shape) <= kRegisters;
  }

  // Several samples per thread share each load of a weight.
  int most_slots(const Shape& shape) const {
    if (tuning_.hoists_weights || is_adaptive(kernel_) || shape.sensitivities) return 1;
    const Index besides = tuning_.held ? hot_weights(shape) : gradients_ ? 2 * kMostTileSums : 0;
    // Without a solver's state, fewer of the counted rows are alive at once.
    const Index budget = reverses_samples(shape) && !tuning_.held ? kRegisters * 6 / 5 : kRegisters;
    int slots = 1;
    for (int more = 2; more <= (gradients_ ? 2 : kMostSlots); more *= 2) {
      const Index registers = besides * words_ + more * row_registers(shape);
      if (registers <= (more == 2 ? budget : kModestRegisters) && keeps_busy(more * kWarp) &&
          more * unrolled_weights(shape) <= kMostUnrolled * 2 / 3)
        slots = more;
    }
    return slots;
  }

  // Takes the block size and the place for sums that keep the most warps resident.
  std::optional<Layout> fit_shared_memory(const Shape& shape) {
    constexpr int kReservedBytes = 1024, kEnoughWarps = 8;
    const int real_bytes = static_cast<int>(byte_size(dtype_));
    const Layout layout = layout_of(shape, tuning_, gradients_, real_bytes);
    int most = 0;
    Tuning trial = tuning_;
    for (trial.global_sums = 0; trial.global_sums <= gradients_ && most < 4; ++trial.global_sums) {
      for (const int warps : {4, 8, 2, 1}) {
        trial.warps = warps;
        const int bytes = layout.shared(trial) * real_bytes;
        const int blocks = std::max(1, limits_.shared_per_processor / (bytes + kReservedBytes));
        const int resident = std::min(kEnoughWarps, blocks * warps);
        if (bytes > limits_.shared_per_block || resident <= most) continue;
        most = resident;
        tuning_ = trial;
      }
    }
    return most ? std::optional(layout) : std::nullopt;
  }

  const LaneKernel kernel_;
  const Dtype dtype_;
  const bool gradients_;
  const Index words_;  // registers per number
  const Shape& whole_;
  const Index samples_;
  const DeviceLimits& limits_;
  Tuning tuning_{};
};

}  // namespace

bool has_gradients(LaneKernel kernel) {
#define TK_ENTRY(Kernel) Kernel::kGradients,
  constexpr bool kByKernel[] = {TK_LANE_KERNELS(TK_ENTRY)};
#undef TK_ENTRY
  return kByKernel[static_cast<int>(kernel)];
}

int expansion_shared_bytes(const Choices& model, Dtype dtype, const DeviceLimits& limits) {
  const ExpansionMemory memory(unpadded_program(model), byte_size(dtype));
  const Index bytes =
      8 * (memory.state + std::max(memory.forward_scratch, memory.backward_scratch));
  return bytes <= limits.shared_per_block ? static_cast<int>(bytes) : 0;
}

bool is_adaptive(LaneKernel kernel) {
  return kernel == LaneKernel::AdaptiveSolve || kernel == LaneKernel::AdaptiveBackward;
}

std::optional<LaunchPlan> plan_launch(LaneKernel kernel, Dtype dtype, const Shape& shape,
                                      Index samples, const DeviceLimits& limits) {
  return Planner(kernel, dtype, shape, samples, limits).plan();
}

bool is_modest(LaneKernel kernel, Dtype dtype, const Shape& shape) {
  return model_rows(shape, has_gradients(kernel)) * byte_size(dtype) / 4 <= kModestRowRegisters &&
         unrolled_weights(shape) <= kModestUnrolled;
}

Index blocks_per_part(const LaunchPlan& plan, Index samples, Index tape_rows, Index resident) {
  const Tuning& tuning = plan.tuning();
  const Index block_samples = Index{plan.threads()} * tuning.slots;
  const int sums_per_warp = tuning.global_sums + (tape_rows ? 2 : 0);
  const Index scratch =
      tape_rows * block_samples + Index{plan.layout.sums} * (1 + sums_per_warp * tuning.warps);
  const Index affordable =
      kMostScratchBytes / std::max<Index>(1, scratch * byte_size(plan.specialisation.dtype));
  const Index tiles = (samples + block_samples - 1) / block_samples;
  const Index wanted = std::max(resident / plan.parts, tiles / kMostTiles);
  return std::min(tiles, std::max<Index>(1, std::min(wanted, affordable / plan.parts)));
}

Cuts cuts_of(const LaunchPlan& plan, double sample_cost, Index resident,
             const DeviceLimits& limits) {
  const Specialisation& kernel = plan.specialisation;
  const Index grid =
      std::max<Index>(1, resident / plan.parts) * plan.threads() * plan.tuning().slots;
  const auto whole_grids = [&](double samples) {
    return grid * static_cast<Index>(std::clamp(samples / static_cast<double>(grid), 1.0, 1e9));
  };
  const double rate = kUsualShareOfPeak * limits.multiply_adds(kernel.dtype) * limits.processors;
  const Index timely = whole_grids(kLaunchClocks * rate / std::max(sample_cost, 1.0));
  if (!plan.sums_input_gradient()) return {timely, timely};
  const Index bytes = Index{plan.parts} * kernel.choices.inputs * byte_size(kernel.dtype);
  const double cached = kCacheBytesPerProcessor * limits.processors / static_cast<double>(bytes);
  return {std::min(timely, whole_grids(cached)), timely};
}

}  // namespace tk::cuda
