#include "grid.h"

#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

namespace emulator {
namespace {

constexpr unsigned kWarp = 32;

// Threads that wait for each other, and check that they all came from the same line.
class Group {
 public:
  explicit Group(unsigned size) : size_(size), sites_(2 * size), values_(2 * size) {
    pthread_barrier_init(&barrier_, nullptr, size);
  }
  Group(const Group&) = delete;
  ~Group() { pthread_barrier_destroy(&barrier_); }

  // Meetings take turns with two sets of slots, as a thread may reach the next one early.
  const int* meet(unsigned member, int& meetings, Meeting kind, int line, int value) {
    const unsigned first = meetings++ % 2 * size_;
    sites_[first + member] = {kind, line};
    values_[first + member] = value;
    pthread_barrier_wait(&barrier_);
    if (sites_[first + member] != sites_[first]) {
      std::fprintf(stderr, "emulator: threads wait at different barriers, on lines %d and %d\n",
                   line, sites_[first].second);
      std::abort();
    }
    return &values_[first];
  }

 private:
  const unsigned size_;
  pthread_barrier_t barrier_;
  std::vector<std::pair<Meeting, int>> sites_;
  std::vector<int> values_;
};

struct Block {
  Block(unsigned threads, unsigned shared_bytes) : everyone(threads), shared(shared_bytes) {
    for (unsigned first = 0; first < threads; first += kWarp) warps.emplace_back(kWarp);
  }

  Group everyone;
  std::deque<Group> warps;
  std::vector<unsigned char> shared;
};

// The warp always meets first, so that a disagreement is found instead of a deadlock.
const int* meet(Thread& thread, Meeting kind, int line, int value) {
  if (kind == kWarpBarrier && emulator_controls.skips_warp_barriers) return nullptr;
  Block& block = *static_cast<Block*>(thread.block);
  const unsigned index = thread.index.x;
  const int* values =
      block.warps[index / kWarp].meet(index % kWarp, thread.meetings[0], kind, line, value);
  if (kind == kBlockBarrier || kind == kExit)
    block.everyone.meet(index, thread.meetings[1], kind, line, 0);
  return values;
}

void run_thread(Copy copy, Thread thread, void** parameters) {
  Block& block = *static_cast<Block*>(thread.block);
  for (; thread.block_index.x < thread.grid_size.x; thread.block_index.x += kProcessors) {
    if (thread.index.x == 0) {
      std::fill(block.shared.begin(), block.shared.end(), 0xff);
      copy.spoil_statics();
    }
    block.everyone.meet(thread.index.x, thread.meetings[1], kExit, 0, 0);
    copy.entry(thread, parameters);
    meet(thread, kExit, 0, 0);
  }
}

}  // namespace

void run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, unsigned shared_bytes,
              void** parameters) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  std::deque<Block> processors;
  std::vector<std::jthread> running;
  for (unsigned first = 0; first < std::min<unsigned>(blocks, kProcessors); ++first) {
    Block& block = processors.emplace_back(threads, shared_bytes);
    const auto shared = reinterpret_cast<unsigned char (*)[]>(block.shared.data());
    for (unsigned index = 0; index < threads; ++index)
      running.emplace_back(run_thread, kernel[first],
                           Thread{{index}, {first}, {threads}, {blocks}, shared, meet, &block, {}},
                           parameters);
  }
}

}  // namespace emulator
