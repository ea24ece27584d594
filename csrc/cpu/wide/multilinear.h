// Multilinear layers on the CPU, on raw memory. layer.h has the equation.
#pragma once

#include "driver.h"

namespace tk::cpu::wide {

// The most numbers in one of a layer's tensors. It keeps a contraction's sizes in an int.
constexpr Index kMaxLayerWeights = 1 << 30;

// The sizes must be at least 1. What the layer lacks has a size of 0 and a null pointer.
struct BoundLayer {
  int outputs, output_rank;
  int rank[kMaxDegree];
  Format format;
  LayerArgs args;
  const void* weights[kWideBlocks];
  void* gradients[kWideBlocks];
  void* loss;  // of args.targets, if there are any
  void* kept;  // null, or kept_size(kept_rows(layer), samples) numbers
};

Index kept_rows(const BoundLayer& layer);

void multilinear(Host& host, const BoundLayer& layer, Index samples);
// Writes the gradients, of the weights and in args.gx, that are not null.
void multilinear_backward(Host& host, const BoundLayer& layer, Index samples);

}  // namespace tk::cpu::wide
