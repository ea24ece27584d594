// How CSID's kernels lay out and fetch their packs.
#pragma once

#include "../pack.h"

#ifdef __CUDACC__
#define TK_TEAM_MEMORY __shared__
#else
#define TK_TEAM_MEMORY alignas(64)
#endif

namespace tk::csid {

// The rank is padded to a multiple of this, so that a row is a whole number of packs.
constexpr int kRankStep = 8;

TK_FN void prefetch([[maybe_unused]] const void* address) {
#ifndef __CUDACC__
  __builtin_prefetch(address);
#endif
}

}  // namespace tk::csid
