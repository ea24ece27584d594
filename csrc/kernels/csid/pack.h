// A pack is the neighbouring columns of a factor that one team member handles at once: a vector
// of the instruction set being compiled on the CPU, and one number on CUDA.
#pragma once

#include "../platform.h"

#ifdef __CUDACC__
#define TK_TEAM_MEMORY __shared__
#else
#define TK_TEAM_MEMORY alignas(64)
#endif

namespace tk::csid {

// The rank is padded to a multiple of this, so that a row is a whole number of packs.
constexpr int kRankStep = 8;

#ifdef TK_ISA
inline namespace TK_ISA {

template <class Real>
struct Packing {
  static constexpr int kBytes = lesser<int>(cpu::TK_ISA::kVectorBytes, kRankStep * sizeof(Real));
  typedef Real Pack __attribute__((vector_size(kBytes), aligned(sizeof(Real))));
};
#else
inline namespace scalar {

template <class Real>
struct Packing {
  using Pack = Real;
};
#endif

template <class Real>
using Pack = typename Packing<Real>::Pack;

template <class Real>
constexpr int kWidth = sizeof(Pack<Real>) / sizeof(Real);

template <class Real>
TK_FN Pack<Real> load(const Real* from) {
  return *reinterpret_cast<const Pack<Real>*>(from);
}

template <class Real>
TK_FN void store(Real* to, Pack<Real> value) {
  *reinterpret_cast<Pack<Real>*>(to) = value;
}

// 0, 1, 2, ...
template <class Real>
TK_FN Pack<Real> ramp() {
  Pack<Real> result{};
  if constexpr (kWidth<Real> > 1)
    for (int i = 0; i < kWidth<Real>; ++i) result[i] = Real(i);
  return result;
}

template <class Real>
TK_FN Real total(Pack<Real> pack) {
  if constexpr (kWidth<Real> == 1) {
    return pack;
  } else {
    Real sum[2] = {};
    for (int i = 0; i < kWidth<Real>; ++i) sum[i % 2] += pack[i];
    return sum[0] + sum[1];
  }
}

TK_FN void prefetch([[maybe_unused]] const void* address) {
#ifndef __CUDACC__
  __builtin_prefetch(address);
#endif
}

}  // namespace
}  // namespace tk::csid
