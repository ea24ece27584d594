// Compiles the header TK_KERNELS for AVX-512.
#ifdef __x86_64__
#define TK_ISA avx512

namespace tk::cpu::avx512 {
constexpr const char* kName = "avx512";
constexpr int kVectorBytes = 64, kRegisters = 32;
}  // namespace tk::cpu::avx512

#ifdef __clang__
#pragma clang attribute push( \
    __attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma"))), apply_to = function)
#include TK_KERNELS
#pragma clang attribute pop
#else
#pragma GCC target("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma")
#include TK_KERNELS
#endif
#endif
