// What differs between the CPU and CUDA compilers. No file in this folder includes a standard
// header, because NVRTC has none.
#pragma once

// TK_FN is always inlined. On the CPU that also keeps one instruction set's code out of another's.
// TK_STAGE marks a large template over the lane: one copy on the CPU, inlined on CUDA.
#ifdef __CUDACC__
#define TK_FN __host__ __device__ __forceinline__
#define TK_STAGE __device__ __forceinline__
#define TK_LANE_FN __device__ __forceinline__
#define TK_LAMBDA __attribute__((always_inline))
#define TK_UNROLL _Pragma("unroll")
#define TK_ROLLED _Pragma("unroll 1")
#else
#define TK_FN inline __attribute__((always_inline))
#define TK_STAGE __attribute__((noinline))
#define TK_LANE_FN TK_FN
#define TK_LAMBDA __attribute__((always_inline))
#define TK_UNROLL
#define TK_ROLLED
#endif

// TK_SHAPE declares `shape`, and TK_ROWS an array of `count` lane values. With a fixed shape (CUDA)
// they are a constant and registers; otherwise (CPU) a reference and a piece of the lane's stack.
// TK_IF tests the shape, at compile time where it can. TK_REPEAT calls a function for each index;
// it is for nests of loops that NVRTC would unroll too late to keep their rows in registers.
#ifdef TK_FIXED_SHAPE
#define TK_SHAPE [[maybe_unused]] static constexpr Shape shape = Lane::shape()
#define TK_ROWS(name, count) typename Lane::Value name[(count) > 0 ? (count) : 1] = {}
#define TK_IF if constexpr
#define TK_REPEAT(count, ...) repeat<0, (count)>(__VA_ARGS__)
#else
#define TK_SHAPE [[maybe_unused]] const Shape& shape = lane.shape()
#define TK_ROWS(name, count)                 \
  const auto name##_rows = lane.take(count); \
  typename Lane::Value* const name = name##_rows.data()
#define TK_IF if
#define TK_REPEAT(count, ...) repeat((count), __VA_ARGS__)
#endif

namespace tk {

using Index = long long;

template <class T>
TK_FN constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TK_FN constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class Body>
TK_LANE_FN void repeat(int count, const Body& body) {
  for (int i = 0; i < count; ++i) body(i);
}

template <int kFirst, int kCount, class Body>
TK_LANE_FN void repeat(const Body& body) {
  if constexpr (kCount == 1) body(kFirst);
  if constexpr (kCount > 1) {
    repeat<kFirst, kCount / 2>(body);
    repeat<kFirst + kCount / 2, kCount - kCount / 2>(body);
  }
}

// The scalar forms of what a lane's values offer.
#ifdef __CUDACC__
TK_FN float magnitude(float x) { return fabsf(x); }
TK_FN double magnitude(double x) { return fabs(x); }
TK_FN float root(float x) { return sqrtf(x); }
TK_FN double root(double x) { return sqrt(x); }
#else
TK_FN float magnitude(float x) { return __builtin_fabsf(x); }
TK_FN double magnitude(double x) { return __builtin_fabs(x); }
TK_FN float root(float x) { return __builtin_sqrtf(x); }
TK_FN double root(double x) { return __builtin_sqrt(x); }
#endif
// Within 0.05 for x >= 0, read from a float's bits. It stops at about ±127.
template <class Real>
TK_FN Real rough_log2(Real x) {
  const union {
    float number;
    int bits;
  } read{static_cast<float>(x)};
  return static_cast<float>(read.bits) * 0x1p-23f - 126.957f;
}
TK_FN bool everywhere(bool condition) { return condition; }

template <class T>
TK_FN T choose(bool condition, T yes, T no) {
  return condition ? yes : no;
}

}  // namespace tk
