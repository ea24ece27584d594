#include "backend.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <ctime>
#include <future>
#include <thread>

#include "../engine/limits.h"
#include "../engine/planner.h"
#include "stack.h"
#include "wide/models.h"

namespace tk::cpu {

#define TK_DECLARE(name)                       \
  namespace name {                             \
  extern const InstructionSet kInstructionSet; \
  }
TK_DECLARE(baseline)
TK_DECLARE(avx2)
TK_DECLARE(avx512)
#undef TK_DECLARE

namespace {

// Vector multiply-adds that pay for waking another thread.
constexpr double kWorkPerThread = 12000;
// Past this many, the calling thread keeps listening for Ctrl-C when it finishes first.
constexpr double kLongWork = 1e8;
constexpr double kWorkBetweenPolls = 1e5, kTeamCallsBetweenPolls = 4096;

std::vector<const InstructionSet*> supported() {
  std::vector<const InstructionSet*> sets;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
    sets.push_back(&avx512::kInstructionSet);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    sets.push_back(&avx2::kInstructionSet);
#endif
  sets.push_back(&baseline::kInstructionSet);
  return sets;
}

std::atomic<const InstructionSet*> active{supported().front()};

Listener listener(Host& host, double calls_between_polls) {
  return {[](void* asked) { return static_cast<Host*>(asked)->interrupted(); }, &host,
          1 + static_cast<int>(calls_between_polls)};
}

std::vector<int> run_lengths(const Shape& shape) {
  if (!shape.monomials) return {};
  const int stride = shape.inputs + 1;
  std::vector<int> counts((shape.degree + 1) * stride, 0);
  std::fill_n(counts.begin(), stride, 1);
  for (int i = stride; i < static_cast<int>(counts.size()); ++i)
    if (i % stride) counts[i] = counts[i - 1] + counts[i - stride];
  return counts;
}

template <class Real>
void sum_shares(const LaneLaunch& launch, const std::vector<Share>& shares) {
  double loss = shares[0].loss;
  for (size_t worker = 1; worker < shares.size(); ++worker) {
    loss += shares[worker].loss;
    for (int block = 0; block < kBlocks; ++block) {
      const Real* part = static_cast<const Real*>(shares[worker].gradients[block]);
      Real* total = static_cast<Real*>(launch.gradients[block]);
      if (total)
        std::transform(part, part + launch.shape->block_size[block], total, total, std::plus<>());
    }
  }
  if (launch.loss) *static_cast<Real*>(launch.loss) = static_cast<Real>(loss);
}

class CpuBackend final : public Backend {
 public:
  void run(Host& host, const LaneLaunch& launch) override {
    if (wide::serves(launch)) return wide::run(host, launch);
    const InstructionSet& isa = *active;
    // Threads share whole lanes, or single vectors where lanes are too few to go round evenly.
    const Index slots = isa.vector_bytes / byte_size(launch.dtype);
    const bool few = launch.samples <= 2 * kWideVectors * slots;
    const Index tile = few ? slots : kWideVectors * slots;
    const Index tiles = (launch.samples + tile - 1) / tile;
    const double work =
        static_cast<double>(tiles * tile / slots) * launch.model_cost * launch.evaluations;
    const double useful = std::min(work / kWorkPerThread, static_cast<double>(tiles));
    const int workers = useful < 2 ? 1 : static_cast<int>(std::min<double>(useful, host.threads()));

    const std::vector<int> lengths = run_lengths(*launch.shape);
    std::vector<Share> shares(workers);
    std::vector<Buffer> partials(workers);
    const auto run_worker = [&](int worker) {
      Share share{tiles * worker / workers * tile,
                  std::min(tiles * (worker + 1) / workers * tile, launch.samples),
                  {},
                  0,
                  lengths.data(),
                  listener(host, kWorkBetweenPolls / (100 + launch.model_cost))};
      partials[worker] = place_gradients(host, launch, worker == 0, share);
      StackLease lease;
      isa.run_lanes(launch, share, lease.stack);
      shares[worker] = share;
    };
    const bool open_ended =
        launch.kernel == LaneKernel::AdaptiveSolve || launch.kernel == LaneKernel::AdaptiveBackward;
    run_workers(host, workers, open_ended || work > kLongWork, run_worker);
    (launch.dtype == Dtype::kFloat32 ? sum_shares<float> : sum_shares<double>)(launch, shares);
  }

  void run(Host& host, const TeamLaunch& launch) override {
    if (wide::serves(launch)) return wide::run(host, launch);
    const InstructionSet& isa = *active;
    std::atomic<Index> next{0};
    const int workers =
        launch.teams == 1 ? 1 : static_cast<int>(std::min<Index>(launch.teams, host.threads()));
    run_workers(host, workers, false, [&](int) {
      for (Index team; (team = next++) < launch.teams && (team == 0 || !host.interrupted());)
        isa.run_team(launch, team, listener(host, kTeamCallsBetweenPolls));
    });
  }

  bool serves(int, LaneKernel, Dtype, const Shape&) override { return true; }
  bool is_wide(const LaneLaunch& launch) const override { return wide::serves(launch); }

  // The expansion has one thread and doubles, where a lane kernel fills every slot of them all.
  Costs costs(const Host& host, const LaneLaunch& launch) const override {
    const Index slots = active.load()->vector_bytes / byte_size(launch.dtype);
    const double parallelism = static_cast<double>(slots) * host.threads();
    // Without the input's gradient, a polynomial's backward pass is no dearer than its forward
    // pass.
    const double polynomial = launch.shape->wanted & kWantsInput              ? 1
                              : launch.kernel == LaneKernel::SampleLoss       ? 0.55
                              : launch.kernel == LaneKernel::EvaluateBackward ? 0.33
                                                                              : 1;
    return {.expansion_overhead = 15000 * parallelism,
            .folding_overhead = 15000 * parallelism,
            .expansion_factor = 1.25 * parallelism,
            .polynomial_factor = polynomial,
            .product = kProductCost,
            .least_samples = 1,
            .tape_bytes = (Index{16} << 20) / (kWideVectors * slots)};
  }

  // A wide model's expansion does not fit in the cache.
  double expansion_penalty(const Host&, const LaneLaunch& launch) const override {
    return is_wide(launch) ? 2 : 1;
  }

  Index rounds_per_launch(Host&, const LaneLaunch&) override { return 0; }
  void read(Host&, void* to, const void* from, Index bytes) override {
    std::memcpy(to, from, bytes);
  }

 private:
  // The first worker sums straight into the result, and the others into memory of their own.
  static Buffer place_gradients(Host& host, const LaneLaunch& launch, bool first, Share& share) {
    const Index item = byte_size(launch.dtype);
    Index bytes = 0;
    for (int block = 0; block < kBlocks; ++block)
      bytes += launch.gradients[block] ? launch.shape->block_size[block] * item : 0;
    const Buffer own = first || bytes == 0 ? nullptr : host.allocate(bytes);
    Index offset = 0;
    for (int block = 0; block < kBlocks; ++block) {
      if (!launch.gradients[block]) continue;
      share.gradients[block] =
          first ? launch.gradients[block] : static_cast<char*>(own.get()) + offset;
      std::memset(share.gradients[block], 0, launch.shape->block_size[block] * item);
      offset += launch.shape->block_size[block] * item;
    }
    return own;
  }

  template <class Body>
  static void run_workers(Host& host, int workers, bool may_be_long, const Body& body) {
    if (workers == 1) return body(0);
    std::atomic<int> busy{0};
    host.parallel(workers, [&](int worker) {
      {
        ++busy;
        const std::unique_ptr<std::atomic<int>, void (*)(std::atomic<int>*)> done(
            &busy, [](std::atomic<int>* count) { --*count; });
        body(worker);
      }
      while (may_be_long && worker == 0 && busy > 0 && !host.interrupted())
        std::this_thread::yield();
    });
  }
};

}  // namespace

Backend& backend() {
  static CpuBackend instance;
  return instance;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet* isa : supported()) names.emplace_back(isa->name);
  return names;
}

std::string instruction_set() { return active.load()->name; }

void use_instruction_set(const std::string& name) {
  for (const InstructionSet* isa : supported())
    if (name == isa->name) return active.store(isa);
  refuse("this machine has no instruction set called '", name, "'");
}

double fma_peak(Dtype dtype, int threads) {
  constexpr int kTrials = 30;
  constexpr Index kRounds = 1 << 21;
  require(1 <= threads && threads <= 4096, "threads must be between 1 and 4096");
  const auto thread_seconds = [] {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
  };
  // A thread's own clock stands still while it waits for a core, so neither other programs nor two
  // threads that start on one core lower the result.
  const auto best_rate = [&] {
    double best = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      const double start = thread_seconds();
      const double operations = active.load()->multiply_add(dtype, kRounds);
      best = std::max(best, operations / (thread_seconds() - start));
    }
    return best;
  };
  std::vector<std::future<double>> runs(threads);
  for (auto& run : runs) run = std::async(std::launch::async, best_rate);
  double total = 0;
  for (auto& run : runs) total += run.get();
  return total;
}

}  // namespace tk::cpu
