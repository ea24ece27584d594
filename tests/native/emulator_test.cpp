// Every CUDA kernel on both emulated devices, with results that must repeat bit for bit. Each case
// costs a compilation, so there is just one for each way in which threads share memory.
#include <filesystem>

#include "../../csrc/cuda/backend.h"
#include "../../csrc/engine/limits.h"
#include "../cuda/emulator/controls.h"
#include "scenarios.h"

using namespace tk;
using namespace tk::test;

int main() {
  constexpr Dtype kSingle = Dtype::kFloat32, kDouble = Dtype::kFloat64;
  const std::vector<int64_t> small{kTucker, 3, 3, 2, 0, 0, 0, 1, 2, 2},
      by_output{kTucker, 4, 4, 4, 0, 0, 0, 1, 3, 3, 3, 3}, wide{kPiNet, 5, 3, 3, kV1, 0, 0, 1, 21},
      folded{kPiNet, 2, 2, 2, kV1, 0, 0, 1, 40}, driven{kPiNet, 3, 2, 2, kNcpSkip, 0, 0, 1, 9},
      polynomial{kPolynomial, 2, 2, 2, 0, 0, 0, 1};
  const std::vector<Scenario> all{
      evaluation({by_output, kSingle, Plan::kContract, 300}, false),
      evaluation({by_output, kSingle, Plan::kContract, 70}, true),
      evaluation({wide, kSingle, Plan::kContract, 270}, true),
      evaluation({folded, kSingle, Plan::kContract, 2500}, false),
      adam({small, kSingle, Plan::kExpand, 1100}, 0),
      coefficient_pullback({wide, kSingle, Plan::kAuto, 2}),
      quadratic_loss({by_output, kSingle, Plan::kAuto, 1}),
      fixed_solve({driven, kDouble, Plan::kContract, 35}, Method::heun2, 2),
      fixed_solve({{kPolynomial, 13, 13, 1, 0, 0, 0, 1}, kSingle, Plan::kContract, 3},
                  Method::euler, 90),
      adam({polynomial, kSingle, Plan::kContract, 40}, 2),
      adaptive_solve({polynomial, kSingle, Plan::kContract, 35}, Method::dopri5),
      sensitivities({polynomial, kSingle, Plan::kContract, 37}),
      kalman_filter(kSingle, 3, 300),
      csid_products(kSingle, 20, 70),
      csid_sweep(kSingle, 600, 8, false),
  };
  // This little shared memory sends the wide model's gradient sums to global memory.
  emulator_controls.shared_bytes = 40 << 10;
  const std::string cache = EMULATOR_LIBRARY ".kernels";
  std::filesystem::remove_all(cache);
  const auto backend = cuda::open_backend(EMULATOR_LIBRARY, EMULATOR_LIBRARY, cache);
  CUstream_st streams[] = {{0, 0}, {1, 0}};
  const auto target = [&](int device) { return Target{*backend, device, streams + device}; };
  const int status = check(all, emulator::kDevices, target, 0);
  for (const CUstream_st& stream : streams)
    require(stream.launches * emulator::kDevices == emulator_controls.launches,
            "a kernel did not run on its caller's stream");
  return status;
}
