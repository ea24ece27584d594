// What passes between the CPU back end and the code that is compiled once per instruction set.
// That code includes no standard header, so the linker has no inline functions to mix up.
#pragma once

#include "../kernels/shape.h"

namespace tk {
enum class Dtype : int;
struct LaneLaunch;
struct TeamLaunch;
}  // namespace tk

namespace tk::cpu {

constexpr int kWideVectors = 4;  // in a lane; a batch's last few samples get a lane of one

// A thread's working memory, taken and given back in stack order.
struct Stack {
  static constexpr Index kAlignment = 64;
  char* top;
  char* end;

  TK_FN void* take(Index bytes) {
    bytes = (bytes + kAlignment - 1) & -kAlignment;
    if (__builtin_expect(bytes > end - top, 0)) move_to_next_chunk(bytes);
    top += bytes;
    return top - bytes;
  }

 private:
  void move_to_next_chunk(Index bytes);
};

// Asks the host whether the user wants to stop, but only at every so many calls. A call that
// follows much work counts as many.
struct Listener {
  bool (*ask)(void* host);
  void* host;
  int interval;
  Index calls_left = interval;
  bool stopped = false;

  TK_FN bool interrupted(Index calls = 1) {
    if ((calls_left -= calls) <= 0) {
      calls_left = interval;
      stopped = ask(host);
    }
    return stopped;
  }
};

// One thread's share of a launch.
struct Share {
  Index first, last;
  void* gradients[kBlocks];  // zero on entry
  double loss;
  const int* run_lengths;  // [degree + 1][inputs + 1]
  Listener listener;
};

struct InstructionSet {
  const char* name;
  int vector_bytes;
  void (*run_lanes)(const LaneLaunch&, Share&, Stack&);
  void (*run_team)(const TeamLaunch&, Index team, const Listener&);
  double (*multiply_add)(Dtype, Index rounds);  // returns the floating-point operations done
};

}  // namespace tk::cpu
