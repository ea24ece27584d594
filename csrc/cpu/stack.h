#pragma once

#include "worker.h"

namespace tk::cpu {

// The calling thread's stack. Its memory is kept for the next call unless there is much of it.
class StackLease {
 public:
  StackLease();
  StackLease(const StackLease&) = delete;
  ~StackLease();

  Stack stack{nullptr, nullptr};
};

}  // namespace tk::cpu
