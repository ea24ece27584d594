// Every kernel, by name. The back ends instantiate what is listed here.
#pragma once

#include "adam.h"
#include "compose.h"
#include "csid/csid.h"
#include "evaluate.h"
#include "expand/expand.h"
#include "kalman.h"
#include "ode/adaptive.h"
#include "ode/fixed.h"
#include "quadratic.h"

// clang-format off
#define TK_LANE_KERNELS(X) \
  X(Evaluate)              \
  X(EvaluateBackward)      \
  X(SampleLoss)            \
  X(FixedSolve)            \
  X(FixedBackward)         \
  X(WindowLoss)            \
  X(AdaptiveSolve)         \
  X(AdaptiveBackward)

#define TK_TEAM_KERNELS(X) \
  X(Expand)                \
  X(ExpandBackward)        \
  X(Compose)               \
  X(ComposeBackward)       \
  X(Copy)                  \
  X(QuadraticLoss)         \
  X(AdamUpdate)            \
  X(KalmanGains)           \
  X(KalmanInnovations)     \
  X(KalmanMultipliers)     \
  X(CsidProducts)          \
  X(CsidProductsBackward)  \
  X(CsidSumPartials)       \
  X(CsidRefresh)           \
  X(CsidNormal)            \
  X(CsidSolve)
// clang-format on

namespace tk {

#define TK_ENUMERATOR(Kernel) Kernel,
enum class LaneKernel : int { TK_LANE_KERNELS(TK_ENUMERATOR) };
enum class TeamKernel : int { TK_TEAM_KERNELS(TK_ENUMERATOR) };
#undef TK_ENUMERATOR

template <class Kernel>
struct KernelId;

#define TK_KERNEL_ID(Family, Kernel)                \
  template <>                                       \
  struct KernelId<Kernel> {                         \
    static constexpr Family value = Family::Kernel; \
  };
#define TK_LANE_ID(Kernel) TK_KERNEL_ID(LaneKernel, Kernel)
#define TK_TEAM_ID(Kernel) TK_KERNEL_ID(TeamKernel, Kernel)
TK_LANE_KERNELS(TK_LANE_ID)
TK_TEAM_KERNELS(TK_TEAM_ID)
#undef TK_TEAM_ID
#undef TK_LANE_ID
#undef TK_KERNEL_ID

}  // namespace tk
