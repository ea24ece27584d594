// Compiles the header TK_KERNELS for SSE2 on x86, and NEON on Arm.
#define TK_ISA baseline

namespace tk::cpu::baseline {
constexpr const char* kName = "baseline";
constexpr int kVectorBytes = 16;
#ifdef __aarch64__
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif
}  // namespace tk::cpu::baseline

#include TK_KERNELS
