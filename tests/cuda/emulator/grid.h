#pragma once

#include <array>

#include "controls.h"
#include "thread.h"

namespace emulator {

// One processor's copy of a kernel.
struct Copy {
  void (*entry)(Thread& thread, void** parameters);
  void (*spoil_statics)();
};

using Kernel = std::array<Copy, kProcessors>;

// Runs a kernel with a host thread for each CUDA thread, and a block at a time on each processor.
// Shared memory starts as NaN. Threads that disagree about the next barrier abort the process.
void run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, unsigned shared_bytes,
              void** parameters);

}  // namespace emulator
