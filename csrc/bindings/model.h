// Turning an op's arguments into the engine's model and ODE problem.
#pragma once

#include "../engine/engine.h"
#include "call.h"

namespace tk::bindings {

inline BoundModel unbound_model(const Sizes& architecture, int64_t plan) {
  require(0 <= plan && plan <= static_cast<int>(Plan::kExpand), "there is no plan ", plan);
  return {parse_architecture(architecture), static_cast<Plan>(plan), {}, {}};
}

// The weights are the tensors from `first` on.
inline BoundModel bind_model(Call& call, const Tensors& tensors, size_t first,
                             const Sizes& architecture, int64_t plan) {
  BoundModel model = unbound_model(architecture, plan);
  const Shape shape = derive(model.choices);
  const std::vector<int> blocks = weight_blocks(shape);
  require(tensors.size() == first + blocks.size(), "this call takes ", first + blocks.size(),
          " tensors, got ", tensors.size());
  for (size_t i = 0; i < blocks.size(); ++i)
    model.weights[blocks[i]] =
        call.input("a weight", tensors[first + i], shape.block_size[blocks[i]]);
  return model;
}

inline Sizes sizes_of(const Tensor& tensor) {
  const auto sizes = tensor.sizes();
  return {sizes.begin(), sizes.end()};
}

inline const Tensor& first_tensor(const Tensors& tensors) {
  require(!tensors.empty(), "this call needs tensors");
  return tensors[0];
}

// Makes a gradient for each tensor whose bit is set in `wanted`, and points the model at the
// weights'. Tensor 0 is the model's input or the ODE's start, and its gradient comes back in `gx`.
inline Tensors bind_gradients(Call& call, const Tensors& tensors, size_t first, int64_t wanted,
                              BoundModel& model, View& gx, Index items) {
  Tensors gradients;
  gx = {};
  if (wanted & 1)
    gx = fresh_view(gradients.emplace_back(call.empty(sizes_of(tensors[0]))), 0, items);
  const std::vector<int> blocks = weight_blocks(model.choices);
  for (size_t i = 0; i < blocks.size(); ++i)
    if (wanted >> (first + i) & 1)
      model.gradients[blocks[i]] =
          gradients.emplace_back(call.empty(sizes_of(tensors[first + i]))).mutable_data_ptr();
  return gradients;
}

// Points `blocks` into one vector that holds the model's tensors end to end.
template <class Pointer>
void point_into(const Context& context, const Shape& shape, const void* flat, Pointer* blocks) {
  Index offset = 0;
  for (const int block : weight_blocks(shape)) {
    blocks[block] = context.advanced(flat, offset);
    offset += shape.block_size[block];
  }
}

inline Index weight_count(const Shape& shape) {
  Index count = 0;
  for (const int block : weight_blocks(shape)) count += shape.block_size[block];
  return count;
}

struct BoundProblem {
  InitialValueProblem problem;
  Index samples;
};

// y0 [B, S], t [T] or [T, B] in float64, and inputs [T - 1, B or 1, U, 4] if there are inputs.
inline BoundProblem bind_problem(Call& call, Choices& choices, int64_t method, const Tensor& y0,
                                 const Tensor& t, const Tensor* inputs) {
  require(0 <= method && method < kMethods, "there is no method ", method);
  choices.method = static_cast<int>(method);
  const Shape shape = derive(choices);
  require(shape.sampled_inputs >= 0, "an ODE needs at least as many inputs as outputs");
  require(y0.dim() == 2, "y0 must be [batch, states]");
  require(t.dim() == 1 || t.dim() == 2, "t must be [times] or [times, batch]");
  const Index samples = y0.size(0), times = t.size(0);
  require(1 <= times && times <= kMaxTimes, "t must have between 1 and ", kMaxTimes, " times");
  const bool shared = t.dim() == 1;
  const View grid =
      call.view("t", t, 1, shared ? 1 : times, shared ? times : samples, ScalarType::Double);
  InitialValueProblem problem{
      call.rows("y0", y0, samples, shape.states),
      {grid.data, shared ? grid.item : grid.sample, shared ? 0 : grid.item, 0},
      {},
      times - 1};
  if (shape.sampled_inputs > 0) {
    require(inputs && inputs->dim() == 4 && (inputs->size(1) == 1 || inputs->size(1) == samples),
            "inputs must be [times - 1, batch or 1, ", shape.sampled_inputs, ", 4]");
    const Index sample = Index{shape.sampled_inputs} * kCubicTerms, step = sample * inputs->size(1);
    const void* data = call.input("inputs", *inputs, problem.intervals * step);
    problem.inputs = {const_cast<void*>(data), step, inputs->size(1) == 1 ? 0 : sample, 1};
  }
  return {problem, samples};
}

inline void check_substeps(const InitialValueProblem& problem, int64_t substeps) {
  require(1 <= substeps && substeps <= kMaxSteps / greater<Index>(problem.intervals, 1),
          "substeps must be at least 1, and a solve may take at most ", kMaxSteps, " steps");
}

}  // namespace tk::bindings
