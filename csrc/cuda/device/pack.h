// A lane's value on CUDA: one number for each of the thread's samples.
#pragma once

#include "../layout.h"

#define TK_EACH(i, count) TK_UNROLL for (int i = 0; i < (count); ++i)

#define TK_BINARY(Result, Operand, name, expression)                       \
  friend TK_LANE_FN Result name(const Operand left, const Operand right) { \
    Result result;                                                         \
    TK_EACH(s, kCount) {                                                   \
      const auto a = left.part[s], b = right.part[s];                      \
      result.part[s] = (expression);                                       \
    }                                                                      \
    return result;                                                         \
  }

namespace tk::cuda {

template <int kCount>
struct Mask {
  bool part[kCount];

  // clang-format off
  TK_BINARY(Mask, Mask, operator&, a & b)
  TK_BINARY(Mask, Mask, operator|, a | b)
  // clang-format on

  friend TK_LANE_FN bool everywhere(const Mask mask) {
    bool all = true;
    TK_EACH(s, kCount) all &= mask.part[s];
    return all;
  }
};

TK_LANE_FN float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
TK_LANE_FN double multiply_add(double a, double b, double c) { return fma(a, b, c); }

// Aligned, so that one instruction moves it to or from memory.
template <class Real, int kCount>
struct alignas(kCount * sizeof(Real) < kVectorBytes ? kCount * sizeof(Real) : kVectorBytes) Pack {
  Real part[kCount];

  Pack() = default;
  TK_LANE_FN explicit Pack(Real value) { TK_EACH(s, kCount) part[s] = value; }
  TK_LANE_FN void operator+=(const Pack other) { TK_EACH(s, kCount) part[s] += other.part[s]; }

  TK_LANE_FN void add_product(Real factor, const Pack& other) {
    TK_EACH(s, kCount) part[s] = multiply_add(factor, other.part[s], part[s]);
  }

  // clang-format off
  TK_BINARY(Pack, Pack, operator+, a + b)
  TK_BINARY(Pack, Pack, operator-, a - b)
  TK_BINARY(Pack, Pack, operator*, a * b)
  TK_BINARY(Pack, Pack, operator/, a / b)
  TK_BINARY(Pack, Pack, lesser, b < a ? b : a)
  TK_BINARY(Pack, Pack, greater, a < b ? b : a)
  TK_BINARY(Mask<kCount>, Pack, operator<, a < b)
  TK_BINARY(Mask<kCount>, Pack, operator<=, a <= b)
  TK_BINARY(Mask<kCount>, Pack, operator==, a == b)
  TK_BINARY(Mask<kCount>, Pack, operator!=, a != b)
  // clang-format on

  friend TK_LANE_FN Pack choose(const Mask<kCount> mask, Pack yes, const Pack no) {
    TK_EACH(s, kCount) yes.part[s] = tk::choose(mask.part[s], yes.part[s], no.part[s]);
    return yes;
  }

  friend TK_LANE_FN Pack magnitude(Pack value) {
    TK_EACH(s, kCount) value.part[s] = tk::magnitude(value.part[s]);
    return value;
  }

  friend TK_LANE_FN Pack rough_log2(Pack value) {
    TK_EACH(s, kCount) value.part[s] = tk::rough_log2(value.part[s]);
    return value;
  }

  friend TK_LANE_FN Pack root(Pack value) {
    TK_EACH(s, kCount) value.part[s] = tk::root(value.part[s]);
    return value;
  }
};

template <class Real>
using Vector = Pack<Real, kVectorBytes / sizeof(Real)>;

}  // namespace tk::cuda

#undef TK_BINARY
