// Every kernel for one small model, to show that nvcc accepts the source that NVRTC is given.
#define TK_FIXED_SHAPE
#include "../../csrc/cuda/device/entries.h"

namespace tk::cuda {

template <class SomeKernel>
struct Spec {
  using Kernel = SomeKernel;
  using Real = float;

  static TK_FN constexpr Choices choices() {
    Choices choices{kTucker, 2, 2, 2, kV1, 0, 0, 1, {2, 2}, static_cast<int>(Method::dopri5)};
    choices.wanted = Kernel::kGradients ? 1 << kCore | 1 << kFactors | kWantsInput : 0;
    return choices;
  }
  static TK_FN constexpr Tuning tuning() { return {4, 1}; }
};

struct ExpansionSpec : Spec<Evaluate> {
  using Kernel = Expand;
};

#define TK_LANES(Kernel)                                             \
  __global__ void lanes(const __grid_constant__ LaneCall call,       \
                        const __grid_constant__ Kernel::Args args) { \
    run_lanes<Spec<Kernel>>(call, args);                             \
  }
#define TK_TEAMS(Kernel)                                                      \
  __global__ void teams_##Kernel(const __grid_constant__ Kernel::Args args) { \
    run_team<Kernel, float>(args);                                            \
  }

TK_LANE_KERNELS(TK_LANES)
TK_TEAM_KERNELS(TK_TEAMS)
__global__ void expand(const __grid_constant__ Expand::Args args) {
  run_expansion<ExpansionSpec>(args);
}
__global__ void sums(const __grid_constant__ ColumnSums args) { sum_columns<float>(args); }

}  // namespace tk::cuda
