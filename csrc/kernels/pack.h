// A pack is the neighbouring numbers that one team member handles at once: a vector of the
// instruction set being compiled on the CPU, and one number on CUDA.
#pragma once

#include "platform.h"

namespace tk {

// Outputs, cores and hidden units are padded to a multiple of this where packs run along them.
constexpr int kColumnStep = 4;

TK_FN constexpr int padded_columns(int columns) {
  return (columns + kColumnStep - 1) / kColumnStep * kColumnStep;
}

#ifdef TK_ISA
inline namespace TK_ISA {

template <class Real, int kMost>
struct Packing {
  static constexpr int kBytes = lesser<int>(cpu::TK_ISA::kVectorBytes, kMost * sizeof(Real));
  typedef Real Pack __attribute__((vector_size(kBytes), aligned(sizeof(Real))));
};
#else
inline namespace scalar {

template <class Real, int kMost>
struct Packing {
  using Pack = Real;
};
#endif

// A row that is padded to a multiple of kMost numbers is a whole number of packs on every device.
template <class Real, int kMost = 8>
using Pack = typename Packing<Real, kMost>::Pack;

template <class Real, int kMost = 8>
constexpr int kWidth = sizeof(Pack<Real, kMost>) / sizeof(Real);

template <int kMost = 8, class Real>
TK_FN Pack<Real, kMost> load(const Real* from) {
  return *reinterpret_cast<const Pack<Real, kMost>*>(from);
}

template <int kMost = 8, class Real>
TK_FN void store(Real* to, Pack<Real, kMost> value) {
  *reinterpret_cast<Pack<Real, kMost>*>(to) = value;
}

// 0, 1, 2, ...
template <class Real>
TK_FN Pack<Real> ramp() {
  Pack<Real> result{};
  if constexpr (kWidth<Real> > 1)
    for (int i = 0; i < kWidth<Real>; ++i) result[i] = Real(i);
  return result;
}

template <class Real, int kMost = 8>
TK_FN Real total(Pack<Real, kMost> pack) {
  if constexpr (kWidth<Real, kMost> == 1) {
    return pack;
  } else {
    Real sum[2] = {pack[0], pack[1]};
    for (int i = 2; i < kWidth<Real, kMost>; ++i) sum[i % 2] += pack[i];
    return sum[0] + sum[1];
  }
}

}  // namespace
}  // namespace tk
