// What passes between the emulated driver and a kernel that the host's compiler built.
#pragma once

namespace emulator {

struct Dimension {
  unsigned x;
};

enum Meeting : int { kWarpBarrier, kBlockBarrier, kVote, kShuffle, kExit };

struct Thread {
  Dimension index, block_index, block_size, grid_size;
  unsigned char (*shared)[];
  // Waits for the warp or the block, and returns the values that the warp's threads brought.
  const int* (*meet)(Thread& thread, Meeting kind, int line, int value);
  void* block;
  int meetings[2];  // of its warp and of its block, so far
};

}  // namespace emulator
