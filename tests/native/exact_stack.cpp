// Stands in for csrc/cpu/stack.cpp, whose large chunks would hide an overrun from a sanitizer. Here
// every piece is an allocation of its own, which starts as NaN.
#include <cstring>
#include <memory>
#include <vector>

#include "../../csrc/cpu/stack.h"

namespace tk::cpu {
namespace {

constexpr std::align_val_t kAligned{Stack::kAlignment};

struct Piece {
  std::shared_ptr<void> memory;
  const char* end;
};

thread_local std::vector<Piece> pieces;

}  // namespace

void Stack::move_to_next_chunk(Index bytes) {
  while (!pieces.empty() && pieces.back().end != end) pieces.pop_back();
  top = static_cast<char*>(std::memset(::operator new(bytes, kAligned), 0xff, bytes));
  end = top + bytes;
  pieces.push_back({{top, [](void* memory) { ::operator delete(memory, kAligned); }}, end});
}

StackLease::StackLease() = default;
StackLease::~StackLease() { pieces.clear(); }

}  // namespace tk::cpu
