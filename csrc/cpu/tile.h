// A lane's value on the CPU: a few SIMD vectors, with one sample in each slot.
#pragma once

#include "../kernels/platform.h"

#define TK_EACH(i, count) _Pragma("GCC unroll 32") for (int i = 0; i < (count); ++i)

namespace tk::cpu::TK_ISA {

template <class Real, int kBytes>
struct Simd {
  static constexpr int kSlots = kBytes / sizeof(Real);
  typedef Real Vector __attribute__((vector_size(kBytes)));
  typedef Real Unaligned __attribute__((vector_size(kBytes), aligned(sizeof(Real))));

  static TK_FN Vector load(const Real* from) { return *reinterpret_cast<const Unaligned*>(from); }
  static TK_FN void store(Real* to, const Vector& value) {
    *reinterpret_cast<Unaligned*>(to) = value;
  }
  // Unlike an addition, subtracting zero changes nothing, so it compiles to a plain broadcast.
  static TK_FN Vector splat(Real value) { return value - Vector{}; }

  static TK_FN Real sum(const Vector& value) {
    if constexpr (kSlots == 2) {
      return value[0] + value[1];
    } else {
      using Half = Simd<Real, kBytes / 2>;
      const Real* slots = reinterpret_cast<const Real*>(&value);
      return Half::sum(Half::load(slots) + Half::load(slots + kSlots / 2));
    }
  }
};

template <class Real, int kVectors>
struct Mask {
  using Vector = typename Simd<Real, kVectorBytes>::Vector;
  using Bits = decltype(Vector{} < Vector{});
  Bits part[kVectors];
};

template <class Real, int kVectors>
struct Tile {
  using Ops = Simd<Real, kVectorBytes>;
  static constexpr int kSlots = kVectors * Ops::kSlots;
  typename Ops::Vector part[kVectors];

  Tile() = default;
  TK_FN explicit Tile(Real value) { TK_EACH(v, kVectors) part[v] = Ops::splat(value); }
  // Left to itself, the compiler copies a tile in pieces narrower than a vector.
  TK_FN Tile(const Tile& other) { TK_EACH(v, kVectors) part[v] = other.part[v]; }
  TK_FN Tile& operator=(const Tile& other) {
    TK_EACH(v, kVectors) part[v] = other.part[v];
    return *this;
  }
  TK_FN Tile& operator+=(const Tile& other) {
    TK_EACH(v, kVectors) part[v] += other.part[v];
    return *this;
  }

  TK_FN Real* slots() { return reinterpret_cast<Real*>(part); }
  TK_FN const Real* slots() const { return reinterpret_cast<const Real*>(part); }
};

#define TK_BINARY(Result, Operand, name, expression)                        \
  template <class Real, int kVectors>                                       \
  TK_FN Result<Real, kVectors> name(const Operand<Real, kVectors>& left,    \
                                    const Operand<Real, kVectors>& right) { \
    Result<Real, kVectors> result;                                          \
    TK_EACH(v, kVectors) {                                                  \
      const auto a = left.part[v], b = right.part[v];                       \
      result.part[v] = (expression);                                        \
    }                                                                       \
    return result;                                                          \
  }
// clang-format off
TK_BINARY(Tile, Tile, operator+, a + b)
TK_BINARY(Tile, Tile, operator-, a - b)
TK_BINARY(Tile, Tile, operator*, a * b)
TK_BINARY(Tile, Tile, operator/, a / b)
TK_BINARY(Tile, Tile, lesser, b < a ? b : a)
TK_BINARY(Tile, Tile, greater, a < b ? b : a)
TK_BINARY(Mask, Tile, operator<, a < b)
TK_BINARY(Mask, Tile, operator<=, a <= b)
TK_BINARY(Mask, Tile, operator==, a == b)
TK_BINARY(Mask, Tile, operator!=, a != b)
TK_BINARY(Mask, Mask, operator&, a & b)
TK_BINARY(Mask, Mask, operator|, a | b)
// clang-format on
#undef TK_BINARY

template <class Real, int kVectors>
TK_FN Tile<Real, kVectors> choose(const Mask<Real, kVectors>& mask, const Tile<Real, kVectors>& yes,
                                  const Tile<Real, kVectors>& no) {
  Tile<Real, kVectors> result;
  TK_EACH(v, kVectors) result.part[v] = mask.part[v] < 0 ? yes.part[v] : no.part[v];
  return result;
}

template <class Real, int kVectors>
TK_FN Tile<Real, kVectors> magnitude(const Tile<Real, kVectors>& value) {
  using Bits = typename Mask<Real, kVectors>::Bits;
  using Vector = typename Mask<Real, kVectors>::Vector;
  Tile<Real, kVectors> result;
  TK_EACH(v, kVectors) result.part[v] = (Vector)((Bits)value.part[v] & ~(Bits)(-Vector{}));
  return result;
}

template <class Real, int kVectors>
TK_FN Tile<Real, kVectors> root(const Tile<Real, kVectors>& value) {
  Tile<Real, kVectors> result;
  _Pragma("omp simd") for (int slot = 0; slot < value.kSlots; ++slot) result.slots()[slot] =
      tk::root(value.slots()[slot]);
  return result;
}

template <class Real, int kVectors>
TK_FN Tile<Real, kVectors> rough_log2(const Tile<Real, kVectors>& value) {
  Tile<Real, kVectors> result;
  _Pragma("omp simd") for (int slot = 0; slot < value.kSlots; ++slot) result.slots()[slot] =
      tk::rough_log2(value.slots()[slot]);
  return result;
}

template <class Real, int kVectors>
TK_FN bool everywhere(const Mask<Real, kVectors>& mask) {
  auto all = mask.part[0];
  TK_EACH(v, kVectors) all &= mask.part[v];
  unsigned long long words[kVectorBytes / 8], joined = ~0ull;
  __builtin_memcpy(words, &all, kVectorBytes);
  TK_EACH(i, kVectorBytes / 8) joined &= words[i];
  return joined == ~0ull;
}

}  // namespace tk::cpu::TK_ISA
