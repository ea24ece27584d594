#include "stack.h"

#include <algorithm>
#include <memory>
#include <new>
#include <vector>

namespace tk::cpu {
namespace {

constexpr Index kLeastChunkBytes = 1 << 20;
constexpr Index kMostKeptBytes = 64 << 20;

struct Release {
  void operator()(char* memory) const {
    ::operator delete(memory, std::align_val_t{Stack::kAlignment});
  }
};

struct Chunk {
  std::unique_ptr<char, Release> memory;
  Index bytes;

  char* end() const { return memory.get() + bytes; }
};

// A lease owns its thread's chunks while it lasts. A signal handler may start another inside it.
thread_local std::vector<std::vector<Chunk>> leased;
thread_local std::vector<Chunk> kept;

}  // namespace

void Stack::move_to_next_chunk(Index bytes) {
  std::vector<Chunk>& chunks = leased.back();
  auto next = std::find_if(chunks.begin(), chunks.end(),
                           [&](const Chunk& chunk) { return chunk.end() == end; });
  next = next == chunks.end() ? chunks.begin() : next + 1;
  if (next == chunks.end() || next->bytes < bytes) {
    const Index size = std::max(bytes, kLeastChunkBytes);
    Chunk chunk{{static_cast<char*>(::operator new(size, std::align_val_t{kAlignment})), {}}, size};
    next = chunks.insert(next, std::move(chunk));
  }
  top = next->memory.get();
  end = next->end();
}

StackLease::StackLease() {
  leased.push_back(std::move(kept));
  if (!leased.back().empty()) stack = {leased.back()[0].memory.get(), leased.back()[0].end()};
}

StackLease::~StackLease() {
  kept = std::move(leased.back());
  leased.pop_back();
  Index bytes = 0;
  for (const Chunk& chunk : kept) bytes += chunk.bytes;
  if (bytes > kMostKeptBytes) kept.clear();
}

}  // namespace tk::cpu
