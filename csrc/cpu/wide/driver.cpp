#include "driver.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <thread>
#include <vector>

#include "../backend.h"
#include "../stack.h"
#include "layout.h"

namespace tk::cpu {

#define TK_DECLARE(name)                    \
  namespace name::wide {                    \
  extern const cpu::wide::Kernels kKernels; \
  }
TK_DECLARE(baseline)
TK_DECLARE(avx2)
TK_DECLARE(avx512)
#undef TK_DECLARE

namespace wide {
namespace {

// Kept activations start with a label of this many numbers, and their samples come in such blocks.
constexpr Index kKeptUnit = 16;
// A float sum takes at most this many lanes before it is added to the result, or it would drift.
constexpr Index kLanesPerRound = 1024;
constexpr int kPanelsBetweenPolls = 512;

const Kernels& active_kernels() {
#ifdef __x86_64__
  const std::string name = instruction_set();
  if (name == "avx512") return avx512::wide::kKernels;
  if (name == "avx2") return avx2::wide::kKernels;
#endif
  return baseline::wide::kKernels;
}

// Of one number of a sum.
Index sum_bytes(const Job& job) { return job.format == Format::kFloat64 ? 8 : 4; }

Listener listener_for(Host& host) {
  return {[](void* asked) { return static_cast<Host*>(asked)->interrupted(); }, &host,
          kPanelsBetweenPolls};
}

void run_crew(void* context, int parts, Hand caller, Crew::Body body, const void* shared) {
  Host& host = *static_cast<Host*>(context);
  const std::thread::id calling = std::this_thread::get_id();
  host.parallel(parts, [&](int part) {
    if (std::this_thread::get_id() == calling) return body(shared, part, caller);
    StackLease lease;
    Listener listener = listener_for(host);
    body(shared, part, {lease.stack, &listener});
  });
}

// A forward pass labels its activations with what their layout depends on.
void open_tape(Job& job, int vector_bytes) {
  if (!job.kept || job.layout.kept_rows == 0) return;
  job.kept_samples = kMaxKept / kKeptUnit / job.layout.kept_rows * kKeptUnit;
  const int label[] = {vector_bytes, job.layout.shape.variant};
  if (!job.backward) {
    std::memcpy(job.kept, label, sizeof label);
    job.tape = Tape::kRecord;
  } else if (std::memcmp(job.kept, label, sizeof label) == 0) {
    job.tape = Tape::kReplay;
  }
  job.kept = static_cast<char*>(job.kept) + kKeptUnit * sum_bytes(job);
}

// Either `workers` threads take their own samples, or a `crew` shares each product of one lane.
struct Schedule {
  int workers, crew, lane_vectors;
};

Schedule schedule_for(const Job& job, const Batch& batch, Index slots, int threads) {
  // Vector multiply-adds that pay for waking a thread, and a vector's worth of elementwise work.
  constexpr double kWorkPerThread = 1 << 15, kRowCost = 8;
  // What a worker's own pass over the weights costs, and then its sum of gradients, in vectors.
  constexpr double kReadingCost = 1, kSummingCost = 1.5;
  constexpr double kMostPartialBytes = 32 << 20, kMostLaneBytes = 64 << 20,
                   kCachedBytes = 256 << 10;
  const Shape& shape = job.layout.shape;
  const double vectors = static_cast<double>((batch.samples + slots - 1) / slots);
  const double item = static_cast<double>(sum_bytes(job));
  const double rows = static_cast<double>(working_rows(job.layout));
  double weights = 0, summed = 0;
  for (int block = 0; block < kWideBlocks; ++block) {
    weights += static_cast<double>(batch.block_size[block]);
    summed += batch.gradients[block] ? static_cast<double>(batch.block_size[block]) : 0;
  }
  const double passes = job.backward ? 2 : 1;
  const double groups = std::max(shape.groups, 1);
  double serial = kRowCost * (rows + (groups - 1) * (rows - 2 * shape.inputs - shape.outputs));
  double shared = weights;
  // Many small cores give a crew nothing to share.
  if (groups > 1 && shape.core_rows * shape.core_columns < kWorkPerThread / 4) {
    serial += static_cast<double>(batch.block_size[kCore]);
    shared -= static_cast<double>(batch.block_size[kCore]);
  }
  const double work = passes * (serial + shared) * vectors;
  const double useful = std::clamp<double>(work / kWorkPerThread, 1, threads);

  Schedule schedule{static_cast<int>(std::min(useful, vectors)), 1, kLongLane};
  const double others = schedule.workers - 1;
  const double by_samples =
      work / schedule.workers + passes * weights * kReadingCost + others * summed * kSummingCost;
  const double lanes = std::ceil(vectors / kLongLane);
  const double by_crew = passes * ((serial + 1.05 * shared / useful) * vectors +
                                   weights * kReadingCost / useful + lanes * kWorkPerThread);
  if (by_crew < by_samples || others * summed * item > kMostPartialBytes)
    schedule = {1, static_cast<int>(useful), kLongLane};

  const double lane_bytes = rows * kLongLane * static_cast<double>(slots) * item;
  // Weights that stay in the cache gain little from a long lane, so it must be full and fit
  // there too. A fused contraction copies its weights for each lane, which a long one does repay.
  const bool needless =
      weights * item <= kCachedBytes &&
      ((lane_bytes > kCachedBytes && !job.layout.fused) || vectors < schedule.workers * kLongLane);
  if (vectors <= schedule.workers * kShortLane || needless ||
      lane_bytes > std::max(kMostLaneBytes, weights * item))
    schedule.lane_vectors = kShortLane;
  return schedule;
}

class Driver {
 public:
  Driver(Host& host, const Job& job, const Batch& batch)
      : host_(host),
        kernels_(active_kernels()),
        job_(job),
        batch_(batch),
        slots_(kernels_.vector_bytes / sum_bytes(job)),
        vectors_((batch.samples + slots_ - 1) / slots_),
        schedule_(schedule_for(job, batch, slots_, host.threads())),
        sums_(schedule_.workers),
        losses_(schedule_.workers) {
    job_.lane_vectors = schedule_.lane_vectors;
    open_tape(job_, kernels_.vector_bytes);
  }

  void run() {
    const int workers = schedule_.workers;
    const Index round = kLanesPerRound * job_.lane_vectors * workers;
    // Only a single lane can round its sums to bfloat16 as it finds them.
    const bool bfloat16 = job_.format == Format::kBfloat16;
    const bool rounds_later = bfloat16 && (workers > 1 || vectors_ > job_.lane_vectors);
    const Sums results = sums_in(batch_.gradients, bfloat16);
    const Sums totals = rounds_later ? fresh_sums() : results;
    for (int worker = 1; worker < workers; ++worker) sums_[worker] = fresh_sums();
    for (Index first = 0; first < vectors_ && !host_.interrupted();) {
      // A short last round would leave a worker with no samples.
      const Index count = vectors_ - first < round + workers ? vectors_ - first : round;
      if (first <= round) sums_[0] = first == 0 ? totals : fresh_sums();
      each_worker([&](int worker) {
        run_lanes(worker, first + count * worker / workers, first + count * (worker + 1) / workers);
      });
      const int unsummed = first == 0 ? 1 : 0;
      if (workers > unsummed) merge(totals, true, &sums_[unsummed], workers - unsummed);
      first += count;
    }
    if (rounds_later) merge(results, false, &totals, 1);
    double loss = 0;
    for (const double part : losses_) loss += part;
    if (batch_.loss && job_.format == Format::kFloat64) *static_cast<double*>(batch_.loss) = loss;
    if (batch_.loss && job_.format != Format::kFloat64)
      *static_cast<float*>(batch_.loss) = static_cast<float>(loss);
  }

 private:
  using Sums = std::array<Sum, kWideBlocks>;

  static Sums sums_in(void* const* blocks, bool bfloat16) {
    Sums sums;
    for (int block = 0; block < kWideBlocks; ++block)
      sums[block] = {blocks[block], false, bfloat16};
    return sums;
  }

  Sums fresh_sums() {
    void* blocks[kWideBlocks] = {};
    for (int block = 0; block < kWideBlocks; ++block)
      if (batch_.gradients[block])
        blocks[block] =
            memory_.emplace_back(host_.allocate(batch_.block_size[block] * sum_bytes(job_))).get();
    return sums_in(blocks, false);
  }

  template <class Body>
  void each_worker(const Body& body) {
    schedule_.workers == 1 ? body(0) : host_.parallel(schedule_.workers, body);
  }

  // The vectors from `first` to `last`, in lanes of whole strips that are as even as can be.
  void run_lanes(int worker, Index first, Index last) {
    StackLease lease;
    Listener listener = listener_for(host_);
    Task task{0, 0, {}, 0, {schedule_.crew, run_crew, &host_}, {lease.stack, &listener}};
    std::ranges::copy(sums_[worker], task.gradients);
    for (Index lanes = (last - first + job_.lane_vectors - 1) / job_.lane_vectors;
         lanes > 0 && !listener.interrupted(); --lanes) {
      const Index strips = (last - first + lanes * kShortLane - 1) / (lanes * kShortLane);
      const Index end = std::min(first + strips * kShortLane, last);
      task.first = first * slots_;
      task.count = static_cast<int>(std::min(end * slots_, batch_.samples) - task.first);
      kernels_.run(job_, task);
      for (Sum& sum : task.gradients) sum.adds = true;
      first = end;
    }
    losses_[worker] += task.loss;
  }

  // Adds `count` sums to `to` in turn, or writes one there. Each thread takes a part of each block.
  void merge(const Sums& to, bool adds, const Sums* from, int count) {
    constexpr Index kNumbersPerThread = 1 << 15;
    Index numbers = 0;
    for (int block = 0; block < kWideBlocks; ++block)
      numbers += to[block].data ? count * batch_.block_size[block] : 0;
    const int parts = static_cast<int>(
        std::clamp<Index>(numbers / kNumbersPerThread, 1, schedule_.workers * schedule_.crew));
    const auto merge_part = [&](int part) {
      for (int block = 0; block < kWideBlocks; ++block) {
        const Index size = batch_.block_size[block];
        const Index first = size * part / parts, last = size * (part + 1) / parts;
        for (int i = 0; i < count && to[block].data; ++i)
          kernels_.merge(job_.format, {to[block].data, adds, to[block].bfloat16}, first,
                         static_cast<char*>(from[i][block].data) + first * sum_bytes(job_),
                         last - first);
      }
    };
    parts == 1 ? merge_part(0) : host_.parallel(parts, merge_part);
  }

  Host& host_;
  const Kernels& kernels_;
  Job job_;
  const Batch& batch_;
  const Index slots_, vectors_;
  const Schedule schedule_;
  std::vector<Sums> sums_;
  std::vector<double> losses_;
  std::vector<Buffer> memory_;
};

}  // namespace

bool multiplies_bfloat16() {
#ifdef __x86_64__
  return active_kernels().vector_bytes == 64 && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

Index kept_size(Index kept_rows, Index samples) {
  return kKeptUnit +
         std::min((samples + kKeptUnit - 1) / kKeptUnit * kKeptUnit * kept_rows, kMaxKept);
}

void clear_kept(void* kept) { std::memset(kept, 0, kKeptUnit * sizeof(float)); }

void run(Host& host, Job job, const Batch& batch) {
  if (batch.samples > 0) return Driver(host, job, batch).run();
  const Index item = job.format == Format::kBfloat16 ? 2 : sum_bytes(job);
  for (int block = 0; block < kWideBlocks; ++block)
    if (batch.gradients[block])
      std::memset(batch.gradients[block], 0, batch.block_size[block] * item);
  if (batch.loss) std::memset(batch.loss, 0, sum_bytes(job));
}

}  // namespace wide
}  // namespace tk::cpu
