// Chooses how the wide plan contracts a core, and which activations it keeps.
#pragma once

#include "../../kernels/models/list.h"
#include "job.h"

namespace tk::cpu::wide {

// Of a TuckerNet or PiNet.
Layout model_layout(const Shape& shape);

// Of a multilinear layer. The choices are those of a TuckerNet with shared factors, and no inputs.
Layout layer_layout(const Choices& choices, const LayerArgs& args);

// The lane values that a pass holds at once, roughly.
Index working_rows(const Layout& layout);

}  // namespace tk::cpu::wide
