// The Kalman filter of kernels/kalman.h.
#include "call.h"

namespace tk::bindings {
namespace {

constexpr Index kMaxColumns = 1 << 24;

KalmanChain bind_chain(Call& call, const Tensor& transitions, const Tensor& bounds) {
  require(transitions.dim() == 3 && transitions.size(1) == transitions.size(2) &&
              transitions.size(1) <= kMaxFeatures,
          "transitions must be [links, states, states], with at most ", kMaxFeatures, " states");
  require(bounds.dim() == 1 && bounds.numel() > 0, "bounds must be [pieces + 1]");
  return {call.input("transitions", transitions, transitions.numel()),
          static_cast<const Index*>(call.input("bounds", bounds, bounds.numel(), ScalarType::Long)),
          transitions.size(0), bounds.numel() - 1, static_cast<int>(transitions.size(1))};
}

// Returns the roots, gains and weights.
Tensors gains_op(Tensor transitions, Tensor bounds, Tensor start_noise, Tensor process_noise,
                 Tensor reading_noise) {
  Call call(transitions);
  const KalmanChain chain = bind_chain(call, transitions, bounds);
  const Index links = chain.links, n = chain.states;
  const Tensors results{call.empty({links, n, n}), call.empty({links, n, n}),
                        call.empty({links, n})};
  call.context().run_teams<KalmanGains>(
      {chain, call.input("start_noise", start_noise, chain.pieces * n),
       call.input("process_noise", process_noise, links * n),
       call.input("reading_noise", reading_noise, links * n), results[0].mutable_data_ptr(),
       results[1].mutable_data_ptr(), results[2].mutable_data_ptr()},
      (chain.pieces + KalmanGains::kPieces - 1) / KalmanGains::kPieces);
  return results;
}

// Returns the innovations and the means, or the multipliers.
template <class Pass>
Tensors pass_op(Tensor transitions, Tensor bounds, Tensor gains, Tensor weights, Tensor given) {
  Call call(transitions);
  const KalmanChain chain = bind_chain(call, transitions, bounds);
  require(given.dim() == 3 && given.size(2) <= kMaxColumns,
          "given must be [links, states, columns]");
  const Index links = chain.links, n = chain.states;
  const int columns = static_cast<int>(given.size(2));
  Tensors results;
  for (int i = 0; i < Pass::kResults; ++i) results.push_back(call.empty({links, n, columns}));
  call.context().run_teams<Pass>(
      {chain, call.input("gains", gains, links * n * n), call.input("weights", weights, links * n),
       call.input("given", given, links * n * columns), results.front().mutable_data_ptr(),
       results.back().mutable_data_ptr(), columns},
      chain.pieces * Pass::groups(columns));
  return results;
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("kalman_gains", TORCH_BOX(&gains_op));
  library.impl("kalman_innovations", TORCH_BOX(&pass_op<KalmanInnovations>));
  library.impl("kalman_multipliers", TORCH_BOX(&pass_op<KalmanMultipliers>));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(tuckerops, library) {
  library.def(
      "kalman_gains(Tensor transitions, Tensor bounds, Tensor start_noise, Tensor process_noise, "
      "Tensor reading_noise) -> Tensor[]");
  library.def(
      "kalman_innovations(Tensor transitions, Tensor bounds, Tensor gains, Tensor weights, "
      "Tensor given) -> Tensor[]");
  library.def(
      "kalman_multipliers(Tensor transitions, Tensor bounds, Tensor gains, Tensor weights, "
      "Tensor given) -> Tensor[]");
}

TK_IMPLEMENT_OPS(implement)

}  // namespace tk::bindings
