// Compiles the header TK_KERNELS for AVX2.
#ifdef __x86_64__
#define TK_ISA avx2

namespace tk::cpu::avx2 {
constexpr const char* kName = "avx2";
constexpr int kVectorBytes = 32, kRegisters = 16;
}  // namespace tk::cpu::avx2

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#include TK_KERNELS
#pragma clang attribute pop
#else
#pragma GCC target("avx2,fma")
#include TK_KERNELS
#endif
#endif
