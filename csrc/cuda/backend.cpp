#include "backend.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "../engine/limits.h"
#include "cache.h"
#include "driver.h"

namespace tk::cuda {
namespace {

using Queue = Driver::Queue;

// The emulator runs on CPU tensors, whose device is -1.
int ordinal(int device) { return std::max(device, 0); }

// Cuts one allocation into aligned pieces.
class Scratch {
 public:
  void request(void*& pointer, Index bytes) {
    constexpr Index kAlignment = 256;
    if (bytes == 0) return;
    bytes_ = (bytes_ + kAlignment - 1) / kAlignment * kAlignment;
    pieces_[count_++] = {&pointer, bytes_};
    bytes_ += bytes;
  }

  Buffer allocate(Host& host) const {
    const Buffer buffer = bytes_ ? host.allocate(bytes_) : nullptr;
    for (int i = 0; i < count_; ++i)
      *pieces_[i].first = static_cast<char*>(buffer.get()) + pieces_[i].second;
    return buffer;
  }

 private:
  std::pair<void**, Index> pieces_[kSummed + 3];
  int count_ = 0;
  Index bytes_ = 0;
};

// Each block of the grid leaves a row of partial sums. Where there is just one, it is the result.
ColumnSums place_partials(const LaneLaunch& launch, int parts, Index blocks, LaneCall& call,
                          Scratch& scratch) {
  ColumnSums sums{};
  for (int i = 0; i <= kLoss; ++i) {
    void* const totals = i == kLoss ? launch.loss : launch.gradients[i];
    const Index rows = i == kLoss ? blocks * parts : blocks;
    const Index columns = !totals ? 0 : i == kLoss ? 1 : launch.shape->block_size[i];
    if (rows == 1) {
      call.partials[i] = totals;
    } else {
      scratch.request(call.partials[i], rows * columns * byte_size(launch.dtype));
      sums.matrices[i] = {nullptr, totals, rows, columns, 0, 0};
    }
  }
  return sums;
}

// The sum over the outputs of the input's gradient, for the call's samples.
ColumnSums::Matrix input_gradient_terms(const LaneLaunch& launch, const LaneCall& call) {
  const View& gx = launch.kernel == LaneKernel::SampleLoss
                       ? static_cast<const SampleLoss::Args*>(launch.args)->gx
                       : static_cast<const EvaluateBackward::Args*>(launch.args)->gx;
  const Index inputs = launch.shape->inputs;
  require(gx.item == 1 && gx.sample == inputs, "the input's gradient must be contiguous");
  return {call.partials[kInputGradient],
          static_cast<char*>(gx.data) + call.first * inputs * byte_size(launch.dtype),
          call.parts,
          (call.last - call.first) * inputs,
          0,
          0};
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const std::string& driver, const std::string& nvrtc, const std::string& cache)
      : driver_(driver), compiler_(nvrtc), cache_(compiler_, cache) {}

  void run(Host& host, const LaneLaunch& launch) override {
    const int device = ordinal(host.device);
    const std::optional<LaunchPlan> plan = plan_launch(launch.kernel, launch.dtype, *launch.shape,
                                                       launch.samples, driver_.limits(device));
    require(plan.has_value(), "this model is too large for the fused CUDA kernels");
    const Queue queue(driver_, device, host.stream);
    const Geometry geometry{plan->threads(), plan->shared_bytes()};
    const Function kernel = launch.samples == 0
                                ? Function{}
                                : function(queue, geometry, lane_source, plan->specialisation);
    const Cuts cuts = cuts_of(*plan, launch.model_cost * launch.evaluations, kernel.resident_blocks,
                              driver_.limits(device));
    const Index most = std::min(launch.samples, cuts.per_launch);
    const Index blocks = blocks_per_part(*plan, most, launch.tape_rows, kernel.resident_blocks);

    LaneCall call{};
    call.tape_rows = launch.tape_rows;
    call.parts = plan->parts;
    call.terms = launch.shape->terms;
    std::copy_n(launch.weights, kBlocks, call.weights);
    Scratch scratch;
    ColumnSums sums = place_partials(launch, plan->parts, blocks, call, scratch);
    const Tuning& tuning = plan->tuning();
    const Index warps = blocks * plan->parts * tuning.warps;
    const Index warp_bytes = warps * byte_size(launch.dtype);
    scratch.request(call.totals, launch.tape_rows ? warps * plan->layout.sums * 8 : 0);
    scratch.request(call.sums, tuning.global_sums ? warp_bytes * plan->layout.sums : 0);
    scratch.request(call.tape, warp_bytes * launch.tape_rows * kWarp * tuning.slots);
    if (plan->sums_input_gradient())
      scratch.request(call.partials[kInputGradient],
                      most * plan->parts * launch.shape->inputs * byte_size(launch.dtype));
    const Buffer memory = scratch.allocate(host);
    for (int i = 0; i <= kLoss; ++i) sums.matrices[i].values = call.partials[i];

    void* parameters[] = {&call, const_cast<void*>(launch.args)};
    for (Index heard = 0; call.last < launch.samples; call.first = call.last) {
      if (call.first - heard >= cuts.per_wait && !host.asynchronous && !host.asynchronous &&
          !queue.capturing()) {
        queue.wait();
        if (host.interrupted()) return;
        heard = call.first;
      }
      call.last = std::min(launch.samples, call.first + most);
      queue.launch(kernel, blocks * plan->parts, geometry, parameters);
      if (!plan->sums_input_gradient()) continue;
      ColumnSums alone{};
      ColumnSums& with = call.last == launch.samples ? sums : alone;
      with.matrices[kInputGradient] = input_gradient_terms(launch, call);
      sum_columns(queue, launch.dtype, alone);
    }
    sum_columns(queue, launch.dtype, sums);
  }

  void run(Host& host, const TeamLaunch& launch) override {
    const Queue queue(driver_, ordinal(host.device), host.stream);
    void* parameters[] = {const_cast<void*>(launch.args)};
    if (const int bytes =
            launch.model ? expansion_shared_bytes(*launch.model, launch.dtype, limits(host)) : 0) {
      const Geometry geometry{kExpansionThreads, bytes};
      return queue.launch(
          function(queue, geometry, expansion_source, launch.kernel, launch.dtype, *launch.model),
          1, geometry, parameters);
    }
    const Geometry geometry{kTeamThreads, 0};
    queue.launch(function(queue, geometry, team_source, launch.kernel, launch.dtype), launch.teams,
                 geometry, parameters);
  }

  bool capturing(Host& host) override {
    return Queue(driver_, ordinal(host.device), host.stream).capturing();
  }

  void read(Host& host, void* to, const void* from, Index bytes) override {
    Queue(driver_, ordinal(host.device), host.stream).read(to, from, bytes);
  }

  bool serves(int device, LaneKernel kernel, Dtype dtype, const Shape& shape) override {
    return plan_launch(kernel, dtype, shape, 1, driver_.limits(ordinal(device))).has_value();
  }

  bool suits(LaneKernel kernel, Dtype dtype, const Shape& shape) const override {
    return is_modest(kernel, dtype, shape);
  }

  Index items_per_team(Index) const override { return kTeamThreads; }

  // Estimates from the kernels' instructions, not measurements. The overheads include the launches.
  Costs costs(const Host& host, const LaneLaunch& launch) const override {
    constexpr double kExpandClocks = 1.3e4, kReverseClocks = 8e3, kFoldClocks = 3e4;
    const DeviceLimits& device = limits(host);
    const bool backward = has_gradients(launch.kernel);
    // Shared memory bounds a processor's multiply-adds, unless its arithmetic does first.
    const double fed = (backward ? 82 : 105) * 4.0 / static_cast<double>(byte_size(launch.dtype));
    const double per_clock =
        std::min<double>(fed, device.multiply_adds(launch.dtype)) * device.processors;
    // The expansion is in float64 on one processor.
    const double step_clocks = 0.1 + 0.4 / device.multiply_adds(Dtype::kFloat64);
    // A polynomial has fewer multiply-adds for each load, unless it only sums weight gradients.
    const bool only_sums =
        launch.kernel == LaneKernel::EvaluateBackward && !(launch.shape->wanted & kWantsInput);
    const double polynomial = only_sums ? 0.83 : 1.3;
    return {.expansion_overhead = (kExpandClocks + backward * kReverseClocks) * per_clock,
            .folding_overhead = kFoldClocks * (1 + backward) * per_clock,
            .expansion_factor = step_clocks * per_clock,
            .polynomial_factor = polynomial,
            .product = 1,
            .least_samples = Index{2} * kWarp * device.processors,
            .tape_bytes = 8 << 10};
  }

  double expansion_penalty(const Host& host, const LaneLaunch& launch) const override {
    return expansion_shared_bytes(*launch.shape, launch.dtype, limits(host)) ? 1 : 8;
  }

  // Short enough that Ctrl-C is heard.
  Index rounds_per_launch(Host& host, const LaneLaunch& launch) override {
    constexpr double kControlClocks = 2000, kClocksPerMultiplyAdd = 4;
    constexpr Index kSamplesPerProcessor = 8 * kWarp;
    constexpr Index kMostWaves = 16;  // a larger batch is cut by its samples as well
    const Index waves =
        std::min(kMostWaves, 1 + launch.samples / (kSamplesPerProcessor * limits(host).processors));
    const double round =
        kControlClocks + launch.shape->tableau.stages * kClocksPerMultiplyAdd * launch.model_cost;
    return 16 + static_cast<Index>(kLaunchClocks / (round * static_cast<double>(waves)));
  }

 private:
  struct Entry {
    std::mutex loading;
    Function function;
  };

  const DeviceLimits& limits(const Host& host) const {
    return driver_.limits(ordinal(host.device));
  }

  // The kernel whose source is `write(inputs...)`. Only its own users wait while it compiles.
  template <class Write, class... Inputs>
  Function function(const Queue& queue, Geometry geometry, Write* write, const Inputs&... inputs) {
    static_assert((std::has_unique_object_representations_v<Inputs> && ...));
    std::string key = std::to_string(queue.device()) + ":";
    (key.append(reinterpret_cast<const char*>(&inputs), sizeof inputs), ...);
    std::unique_lock lock(entries_mutex_);
    Entry& entry = entries_[key];
    lock.unlock();
    const std::lock_guard loading(entry.loading);
    if (!entry.function.handle) {
      const int architecture = driver_.limits(queue.device()).architecture;
      entry.function =
          queue.load(cache_.image(write(inputs...), architecture), kEntryName, geometry);
    }
    return entry.function;
  }

  void sum_columns(const Queue& queue, Dtype dtype, ColumnSums& sums) {
    int warps = 4;
    for (ColumnSums::Matrix& each : sums.matrices) {
      const Index depth = std::min<Index>((each.rows + kRowsAtOnce - 1) / kRowsAtOnce, kWarp);
      each.depth = static_cast<int>(std::bit_ceil(static_cast<unsigned>(depth)));
      if (each.columns) warps = std::max(warps, each.depth);
    }
    const int threads = warps * kWarp;
    Index blocks = 0;
    for (ColumnSums::Matrix& each : sums.matrices)
      each.last_block = blocks += (each.columns * each.depth + threads - 1) / threads;
    if (blocks == 0) return;
    const Geometry geometry{threads, threads * static_cast<int>(sizeof(double))};
    void* parameters[] = {&sums};
    queue.launch(function(queue, geometry, column_sums_source, dtype), blocks, geometry,
                 parameters);
  }

  Driver driver_;
  const Compiler compiler_;
  const KernelCache cache_;
  std::mutex entries_mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace

std::unique_ptr<Backend> open_backend(const std::string& driver, const std::string& nvrtc,
                                      const std::string& cache) {
  return std::make_unique<CudaBackend>(driver, nvrtc, cache);
}

}  // namespace tk::cuda
