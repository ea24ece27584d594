// The expansion for one model. With its program a constant and its memory shared, each of its many
// short steps takes a few instructions.
#pragma once

#include "../../kernels/registry.h"
#include "block.h"

namespace tk::cuda {

// The steps are too short to fill a block, so those between two barriers go to different warps.
class ExpansionTeam {
 public:
  static TK_LANE_FN int first() { return threadIdx.x; }
  static TK_FN constexpr int size() { return kExpansionThreads; }
  static TK_FN bool interrupted(Index = 1) { return false; }

  template <class Body>
  TK_LANE_FN void deal(int count, const Body& body) {
    const int own = (threadIdx.x - idle_) % kExpansionThreads, rest = count % kExpansionThreads;
    _Pragma("unroll 2") for (int done = 0; done < count - rest; done += kExpansionThreads)
        body(done + own);
    if (rest > 0 && own < rest) body(count - rest + own);
    idle_ += round_up(rest, kWarp);
  }

  TK_LANE_FN void sync() {
    __syncthreads();
    idle_ = 0;
  }

 private:
  unsigned idle_ = 0;
};

// A `Spec` names a Kernel and a Real, and has a constexpr function choices().
template <class Spec>
TK_LANE_FN void run_expansion(const typename Spec::Kernel::Args& args) {
  using Real = typename Spec::Real;
  static constexpr Program program = unpadded_program(Spec::choices());
  constexpr Index kState = ExpansionMemory(program, sizeof(Real)).state;
  ExpansionTeam team;
  double* const state = reinterpret_cast<double*>(tk_shared);
  const auto copy = [&](double* to, const double* from) TK_LAMBDA {
    _Pragma("unroll 8") for (int i = threadIdx.x; i < kState / 2;
                             i += kExpansionThreads) reinterpret_cast<Vector<double>*>(to)[i] =
        reinterpret_cast<const Vector<double>*>(from)[i];
  };
  if constexpr (Is<typename Spec::Kernel, ExpandBackward>) copy(state, args.expansion.state);
  Spec::Kernel::template run_with<Real>(team, args, program, state, state + kState);
  if constexpr (Is<typename Spec::Kernel, Expand>)
    if (args.use.differentiated) copy(args.expansion.state, state);
}

}  // namespace tk::cuda
