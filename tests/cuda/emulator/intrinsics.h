// CUDA C++ for the host's compiler. The emulated NVRTC puts this before a generated source.
#pragma once

#include "thread.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

#define __CUDACC__
#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __align__(bytes)
#define __forceinline__ inline
// It stands between the kernel's return type and its name.
#define __launch_bounds__(threads, blocks)        \
  emulated_nothing();                             \
  EXPORTED const unsigned most_threads = threads; \
  static void

static thread_local emulator::Thread* running;

#define threadIdx running->index
#define blockIdx running->block_index
#define blockDim running->block_size
#define gridDim running->grid_size
#define tk_shared (*emulated_shared)
#define fabsf __builtin_fabsf
#define fabs __builtin_fabs
#define fmaf __builtin_fmaf
#define fma __builtin_fma
#define sqrtf __builtin_sqrtf
#define sqrt __builtin_sqrt

// The device code's own declaration of tk_shared becomes a declaration of this.
thread_local unsigned char (*emulated_shared)[];

// Each processor loads its own copy of the kernel, whose only static variables are shared memory.
#define __shared__ static
extern "C" __attribute__((visibility("hidden"))) unsigned char __bss_start[], _end[];

EXPORTED __attribute__((no_sanitize("address", "undefined"))) void spoil_statics() {
  for (volatile unsigned char* byte = __bss_start; byte < _end; ++byte) *byte = 0xff;
}

inline void __syncthreads(int line = __builtin_LINE()) {
  running->meet(*running, emulator::kBlockBarrier, line, 0);
}

inline void __syncwarp(int line = __builtin_LINE()) {
  running->meet(*running, emulator::kWarpBarrier, line, 0);
}

inline bool __any_sync(unsigned mask, bool condition, int line = __builtin_LINE()) {
  const int* votes = running->meet(*running, emulator::kVote, line, condition);
  for (int member = 0; member < 32; ++member)
    if ((mask >> member & 1) && votes[member]) return true;
  return false;
}

inline int __shfl_sync(unsigned, int value, int member, int line = __builtin_LINE()) {
  return running->meet(*running, emulator::kShuffle, line, value)[member];
}

template <class Real>
Real __shfl_xor_sync(unsigned mask, Real value, int bits, int line = __builtin_LINE()) {
  int words[sizeof value / sizeof(int)];
  __builtin_memcpy(words, &value, sizeof value);
  for (int& word : words) word = __shfl_sync(mask, word, threadIdx.x % 32 ^ bits, line);
  __builtin_memcpy(&value, words, sizeof value);
  return value;
}

template <class... Parameters>
void call_kernel(void (*kernel)(Parameters...), emulator::Thread& thread, void** parameters) {
  static_assert((sizeof(Parameters) + ...) <= 4096);
  running = &thread;
  emulated_shared = thread.shared;
  if constexpr (sizeof...(Parameters) == 1) {
    kernel(*static_cast<Parameters*>(parameters[0])...);
  } else {
    [&]<class First, class Second>() {
      kernel(*static_cast<First*>(parameters[0]), *static_cast<Second*>(parameters[1]));
    }.template operator()<Parameters...>();
  }
}
