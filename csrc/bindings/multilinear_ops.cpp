// The CPU's multilinear ops: a core alone, or a layer with any of a core, factors and a bias.
//
// A layer's `tensors` are its `modes` inputs, then the weights whose bits are set in `slots`: the
// core, the output's factor [o, r0], each input's factor [features, rank], and the bias.
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <bit>

#include "../cpu/wide/multilinear.h"
#include "model.h"

namespace tk::bindings {
namespace {

using namespace cpu::wide;

// A layer's sizes, and the block of each of its weights.
struct Form {
  BoundLayer layer{};
  std::vector<int> blocks;
};

Form form_of(const std::vector<Sizes>& weights, int64_t modes, int64_t slots) {
  require(1 <= modes && modes <= kMaxDegree, "a layer has between 1 and ", kMaxDegree, " inputs");
  require(0 < slots && slots < 8 << modes &&
              weights.size() == static_cast<size_t>(std::popcount(static_cast<uint64_t>(slots))),
          "the layer's weights do not match its slots");
  Form form;
  const Sizes* shapes[kWideBlocks] = {};
  for (int slot = 0; slot < modes + 3; ++slot) {
    if (!(slots >> slot & 1)) continue;
    const int block = slot == 0           ? int{kCore}
                      : slot == 1         ? int{kOutput}
                      : slot == modes + 2 ? int{kLayerBias}
                                          : kFirstFactor + slot - 2;
    const Sizes& sizes = *(shapes[block] = &weights[form.blocks.size()]);
    double count = 1;
    for (const int64_t size : sizes) count *= static_cast<double>(size);
    require(1 <= count && count <= kMaxLayerWeights, "a weight must have between 1 and ",
            kMaxLayerWeights, " elements");
    require(std::ssize(sizes) == (block == kCore        ? modes + 1
                                  : block == kLayerBias ? 1
                                                        : 2),
            "a weight has the wrong number of dimensions");
    form.blocks.push_back(block);
  }
  const Sizes *const core = shapes[kCore], *const output = shapes[kOutput];
  require(core || output, "a layer needs a core or an output factor");
  const auto rank = [&](int axis) { return static_cast<int>(core ? (*core)[axis] : (*output)[1]); };
  BoundLayer& layer = form.layer;
  layer.args.modes = static_cast<int>(modes);
  layer.args.cp = !core;
  layer.outputs = output ? static_cast<int>((*output)[0]) : rank(0);
  layer.output_rank = output ? rank(0) : 0;
  bool agree = (!output || (*output)[1] == rank(0)) &&
               (!shapes[kLayerBias] || (*shapes[kLayerBias])[0] == layer.outputs);
  Index rows = 0;
  for (int k = 0; k < modes; ++k) {
    const Sizes* const factor = shapes[kFirstFactor + k];
    layer.rank[k] = rank(k + 1);
    layer.args.features[k] = factor ? static_cast<int>((*factor)[0]) : 0;
    agree &= !factor || (*factor)[1] == layer.rank[k];
    rows += Index{layer.rank[k]} + layer.args.features[k];
  }
  require(agree, "the sizes of the layer's weights do not agree");
  require(rows < kMaxLayerWeights, "the layer's inputs are too long");
  return form;
}

// One call of a layer. Half precision that this CPU cannot multiply goes through float32.
class LayerCall {
 public:
  LayerCall(Tensors tensors, int64_t modes, int64_t slots)
      : given_(first_tensor(tensors).scalar_type()),
        type_(computed_type(given_)),
        call_(type_ == ScalarType::Double ? ScalarType::Double : ScalarType::Float),
        tensors_(std::move(tensors)) {
    require(0 < modes && modes < std::ssize(tensors_), "a layer needs inputs and weights");
    std::vector<Sizes> weights;
    for (size_t i = modes; i < tensors_.size(); ++i) weights.push_back(sizes_of(tensors_[i]));
    form_ = form_of(weights, modes, slots);
    layer().format = type_ == ScalarType::Double  ? Format::kFloat64
                     : type_ == ScalarType::Float ? Format::kFloat32
                                                  : Format::kBfloat16;
    for (Tensor& tensor : tensors_) tensor = computed(tensor);
    for (size_t i = 0; i < weights.size(); ++i) {
      const Tensor& weight = tensors_[modes + i];
      layer().weights[form_.blocks[i]] = call_.input("a weight", weight, weight.numel(), type_);
    }
    samples_ = tensors_[0].numel() / features(0);
    for (int k = 0; k < modes; ++k)
      layer().args.x[k] = call_.rows("an input", tensors_[k], samples_, features(k), type_);
  }

  Tensor forward() {
    Sizes sizes = sizes_of(tensors_[0]);
    sizes.back() = layer().outputs;
    const Tensor y = call_.empty(sizes, type_);
    layer().args.y = fresh_view(y, samples_, layer().outputs);
    multilinear(call_, layer(), samples_);
    return returned(y);
  }

  Tensors backward(const Tensor& gradient, int64_t wanted) {
    const Tensor gy = computed(gradient);
    layer().args.y = call_.rows("the gradient", gy, samples_, layer().outputs, type_);
    return gradients(wanted);
  }

  // The loss, and then the gradients.
  Tensors mean_squared_error(const Tensor& targets, int64_t wanted) {
    require(samples_ > 0, "the inputs must have at least one sample");
    const Tensor y = computed(targets), loss = call_.empty({});
    layer().args.targets = {call_.rows("y", y, samples_, layer().outputs, type_),
                            {},
                            1 / static_cast<double>(samples_ * layer().outputs)};
    layer().loss = loss.mutable_data_ptr();
    Tensors results = gradients(wanted);
    results.insert(results.begin(), returned(loss));
    return results;
  }

  // Room for the activations that are worth keeping, which may be none.
  Tensor keep(bool keeps) {
    const Index rows = keeps ? kept_rows(layer()) : 0;
    const Tensor kept = call_.empty({rows ? kept_size(rows, samples_) : 0});
    if (rows) layer().kept = kept.mutable_data_ptr();
    return kept;
  }

  void recall(const Tensor& kept) {
    if (kept.numel() == 0) return;
    layer().kept = const_cast<void*>(
        call_.input("the kept activations", kept, kept_size(kept_rows(layer()), samples_)));
  }

 private:
  static ScalarType computed_type(ScalarType type) {
    if (type == ScalarType::Float || type == ScalarType::Double) return type;
    require(type == ScalarType::BFloat16 || type == ScalarType::Half,
            "a layer takes real floating-point tensors");
    return type == ScalarType::BFloat16 && multiplies_bfloat16() ? type : ScalarType::Float;
  }

  BoundLayer& layer() { return form_.layer; }

  int features(int k) {
    return layer().args.features[k] ? layer().args.features[k] : layer().rank[k];
  }

  Tensor computed(const Tensor& tensor) const {
    require(tensor.scalar_type() == given_, "a layer's tensors must have one dtype");
    return type_ == given_ ? tensor : torch::stable::to(tensor, type_);
  }

  Tensor returned(const Tensor& tensor) const {
    return tensor.scalar_type() == given_ ? tensor : torch::stable::to(tensor, given_);
  }

  Tensors gradients(int64_t wanted) {
    const int modes = layer().args.modes;
    Tensors found;
    for (int i = 0; i < std::ssize(tensors_); ++i) {
      if (!(wanted >> i & 1)) continue;
      const Tensor& gradient = found.emplace_back(call_.empty(sizes_of(tensors_[i]), type_));
      if (i < modes) layer().args.gx[i] = fresh_view(gradient, samples_, features(i));
      if (i >= modes) layer().gradients[form_.blocks[i - modes]] = gradient.mutable_data_ptr();
    }
    multilinear_backward(call_, layer(), samples_);
    for (Tensor& gradient : found) gradient = returned(gradient);
    return found;
  }

  const ScalarType given_, type_;
  Call call_;
  Tensors tensors_;
  Form form_;
  Index samples_;
};

std::tuple<Tensor, Tensor> layer_op(Tensors tensors, int64_t modes, int64_t slots, bool keeps) {
  LayerCall call(std::move(tensors), modes, slots);
  const Tensor kept = call.keep(keeps);
  return {call.forward(), kept};
}

// The last tensor is what the forward pass kept.
Tensors layer_backward_op(Tensors tensors, Tensor gradient, int64_t wanted, int64_t modes,
                          int64_t slots, bool) {
  require(!tensors.empty(), "this call needs tensors");
  LayerCall call({tensors.begin(), tensors.end() - 1}, modes, slots);
  call.recall(tensors.back());
  return call.backward(gradient, wanted);
}

Tensors layer_mse_op(Tensors tensors, Tensor y, int64_t wanted, int64_t modes, int64_t slots) {
  return LayerCall(std::move(tensors), modes, slots).mean_squared_error(y, wanted);
}

// These two take the core first, and are that layer.
LayerCall core_call(Tensors tensors) {
  require(!tensors.empty(), "this call needs tensors");
  std::ranges::rotate(tensors, tensors.begin() + 1);
  const int64_t modes = std::ssize(tensors) - 1;
  return {std::move(tensors), modes, 1};
}

Tensor multilinear_op(Tensors tensors) { return core_call(std::move(tensors)).forward(); }

Tensors multilinear_backward_op(Tensors tensors, Tensor gradient, int64_t wanted) {
  LayerCall call = core_call(tensors);
  const int64_t core = int64_t{1} << (tensors.size() - 1);
  Tensors found = call.backward(gradient, (wanted >> 1 & (core - 1)) | (wanted & 1) * core);
  if (wanted & 1) std::ranges::rotate(found, found.end() - 1);
  return found;
}

}  // namespace

Index layer_kept_rows(const std::vector<Sizes>& weights, int64_t modes, int64_t slots) {
  return kept_rows(form_of(weights, modes, slots).layer);
}

STABLE_TORCH_LIBRARY_FRAGMENT(tuckerops, library) {
  library.def("multilinear(Tensor[] tensors) -> Tensor");
  library.def("multilinear_backward(Tensor[] tensors, Tensor gradient, int wanted) -> Tensor[]");
  library.def(
      "multilinear_layer(Tensor[] tensors, int modes, int slots, bool keeps) -> (Tensor, Tensor)");
  library.def(
      "multilinear_layer_backward(Tensor[] tensors, Tensor gradient, int wanted, int modes, int "
      "slots, bool keeps) -> Tensor[]");
  library.def(
      "multilinear_layer_mse(Tensor[] tensors, Tensor y, int wanted, int modes, int slots) -> "
      "Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL(tuckerops, CPU, library) {
  library.impl("multilinear", TORCH_BOX(&multilinear_op));
  library.impl("multilinear_backward", TORCH_BOX(&multilinear_backward_op));
  library.impl("multilinear_layer", TORCH_BOX(&layer_op));
  library.impl("multilinear_layer_backward", TORCH_BOX(&layer_backward_op));
  library.impl("multilinear_layer_mse", TORCH_BOX(&layer_mse_op));
}

}  // namespace tk::bindings
