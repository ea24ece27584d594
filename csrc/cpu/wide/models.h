// The engine's launches that the wide plan takes over from the ordinary lanes.
#pragma once

#include "../../engine/backend.h"

namespace tk::cpu::wide {

// Whether it is the faster way to run this launch.
bool serves(const LaneLaunch& launch);
void run(Host& host, const LaneLaunch& launch);

// The same for multiplying two large maps out (kernels/compose.h).
bool serves(const TeamLaunch& launch);
void run(Host& host, const TeamLaunch& launch);

// The activations that a forward pass of this model keeps for each sample, at most.
Index kept_rows(const Shape& shape);

}  // namespace tk::cpu::wide
