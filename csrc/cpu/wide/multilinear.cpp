#include "multilinear.h"

#include <algorithm>

#include "layout.h"

namespace tk::cpu::wide {
namespace {

Layout layout_of(const BoundLayer& layer) {
  Choices choices{};
  choices.kind = kTucker;
  choices.outputs = layer.outputs;
  choices.degree = layer.args.modes;
  choices.shared_factors = 1;
  choices.output_rank = layer.output_rank;
  std::ranges::copy(layer.rank, choices.rank);
  return layer_layout(choices, layer.args);
}

void run_layer(Host& host, bool backward, const BoundLayer& layer, Index samples) {
  Job job{backward, layer.format, layout_of(layer), nullptr, &layer.args, layer.kept};
  Batch batch{samples, {}, {}, layer.loss};
  std::ranges::copy(layer.weights, job.weights);
  std::ranges::copy(layer.gradients, batch.gradients);
  batch.block_size[kCore] = job.layout.shape.block_size[kCore];
  batch.block_size[kOutput] = Index{layer.outputs} * layer.output_rank;
  batch.block_size[kLayerBias] = layer.weights[kLayerBias] ? layer.outputs : 0;
  for (int k = 0; k < layer.args.modes; ++k)
    batch.block_size[kFirstFactor + k] = Index{layer.args.features[k]} * layer.rank[k];
  run(host, job, batch);
}

}  // namespace

Index kept_rows(const BoundLayer& layer) { return layout_of(layer).kept_rows; }

void multilinear(Host& host, const BoundLayer& layer, Index samples) {
  run_layer(host, false, layer, samples);
}

void multilinear_backward(Host& host, const BoundLayer& layer, Index samples) {
  run_layer(host, true, layer, samples);
}

}  // namespace tk::cpu::wide
