// Runs a wide job on a batch: chooses the lanes, shares the work among threads, sums the gradients.
#pragma once

#include "../../engine/backend.h"
#include "job.h"

namespace tk::cpu::wide {

struct Batch {
  Index samples;
  Index block_size[kWideBlocks];
  // These are overwritten, unless they are null. They are sums over the samples in a fixed order.
  void* gradients[kWideBlocks];
  void* loss;
};

// Whether the instruction set in use multiplies bfloat16.
bool multiplies_bfloat16();

// Past this many activations, the rest of a batch is computed again. That bounds the memory.
constexpr Index kMaxKept = 1 << 27;

// The numbers, of the type of the job's sums, that a forward pass needs to keep activations for a
// backward one. A backward pass checks what it is given, and computes again whatever is not there.
Index kept_size(Index kept_rows, Index samples);

// Marks such memory as holding nothing, for a forward pass that may take another plan.
void clear_kept(void* kept);

void run(Host& host, Job job, const Batch& batch);

}  // namespace tk::cpu::wide
