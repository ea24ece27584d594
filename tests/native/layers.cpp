#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "../../csrc/cpu/wide/multilinear.h"
#include "scenarios.h"

namespace tk::test {
namespace {

using namespace cpu::wide;

std::string name_of(std::string name, const std::vector<int>& sizes, Index samples) {
  for (const int size : sizes) name += " " + std::to_string(size);
  return name + ", " + std::to_string(samples) + " samples";
}

BoundLayer layer_of(const std::vector<int>& ranks, Format format) {
  BoundLayer layer{};
  layer.format = format;
  layer.outputs = ranks[0];
  layer.args.modes = static_cast<int>(ranks.size()) - 1;
  std::copy(ranks.begin() + 1, ranks.end(), layer.rank);
  return layer;
}

Index core_size(const std::vector<int>& ranks) {
  Index size = 1;
  for (const int rank : ranks) size *= rank;
  return size;
}

}  // namespace

Scenario multilinear_layer(Dtype dtype, const std::vector<int>& ranks, int features, bool cp,
                           Index samples) {
  const auto body = [=](Run& run) {
    BoundLayer layer =
        layer_of(ranks, dtype == Dtype::kFloat32 ? Format::kFloat32 : Format::kFloat64);
    const auto add_weight = [&](int block, Index size) {
      layer.weights[block] = run.random(size, -0.4, 0.4);
      layer.gradients[block] = run.output(size);
    };
    const auto input = [&](Index items) {
      return View{run.random(samples * items, -1, 1), 0, items, 1};
    };
    layer.args.cp = cp;
    if (!cp) add_weight(kCore, core_size(ranks));
    if (features) {
      layer.output_rank = std::exchange(layer.outputs, features);
      add_weight(kOutput, Index{features} * ranks[0]);
    }
    add_weight(kLayerBias, layer.outputs);
    for (int k = 0; k < layer.args.modes; ++k) {
      layer.args.features[k] = features;
      if (features) add_weight(kFirstFactor + k, Index{features} * layer.rank[k]);
      const int items = features ? features : layer.rank[k];
      layer.args.x[k] = input(items);
      layer.args.gx[k] = {run.output(samples * items), 0, items, 1};
    }
    if (const Index rows = kept_rows(layer))
      layer.kept = run.random(kept_size(rows, samples), 1, 2);
    layer.args.y = {run.output(samples * layer.outputs), 0, layer.outputs, 1};
    BoundLayer forward = layer;
    std::ranges::fill(forward.gradients, nullptr);
    multilinear(run, forward, samples);
    layer.args.y = input(layer.outputs);
    multilinear_backward(run, layer, samples);
  };
  return {name_of("layer", ranks, samples), dtype, body};
}

// With entries of -1, 0 and 1 nothing is rounded but the results, so float32 can stand in for an
// instruction set that lacks bfloat16.
Scenario bfloat16_core(const std::vector<int>& sizes, Index samples) {
  const auto body = [=](Run& run) {
    const bool native = multiplies_bfloat16();
    BoundLayer layer = layer_of(sizes, native ? Format::kBfloat16 : Format::kFloat32);
    const auto array = [&](Index count) -> void* {
      std::vector<float> full(count);
      std::vector<uint16_t> halves(count);
      for (Index i = 0; i < count; ++i) {
        full[i] = static_cast<float>(std::round(run.uniform(-1, 1)));
        halves[i] = static_cast<uint16_t>(std::bit_cast<uint32_t>(full[i]) >> 16);
      }
      return native ? static_cast<void*>(run.array(halves)) : run.array(full);
    };
    const auto rows = [&](Index items) { return View{array(samples * items), 0, items, 1}; };
    const auto report = [&](const void* result, Index count) {
      float* const to = static_cast<float*>(run.output(count));
      for (Index i = 0; i < count; ++i) {
        const uint32_t bits = native
                                  ? uint32_t{static_cast<const uint16_t*>(result)[i]} << 16
                                  : std::bit_cast<uint32_t>(static_cast<const float*>(result)[i]);
        to[i] = std::bit_cast<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
      }
    };
    layer.weights[kCore] = array(core_size(sizes));
    for (int k = 0; k < layer.args.modes; ++k) {
      layer.args.x[k] = rows(layer.rank[k]);
      layer.args.gx[k] = rows(layer.rank[k]);
    }
    layer.args.y = rows(layer.outputs);
    multilinear(run, layer, samples);
    report(layer.args.y.data, samples * layer.outputs);
    layer.args.y = rows(layer.outputs);
    layer.gradients[kCore] = array(core_size(sizes));
    multilinear_backward(run, layer, samples);
    report(layer.gradients[kCore], core_size(sizes));
    for (int k = 0; k < layer.args.modes; ++k)
      report(layer.args.gx[k].data, samples * layer.rank[k]);
  };
  return {name_of("bfloat16 core", sizes, samples), Dtype::kFloat32, body};
}

}  // namespace tk::test
