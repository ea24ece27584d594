// The fused loss and Adam, on one flat vector of weights.
//
// `kind` says what `data` is, as in ops/training_data.py. Only windows use `method` and `substeps`.
#include <tuple>

#include "model.h"

namespace tk::bindings {
namespace {

enum DataKind : int { kSamples, kWindows, kQuadratic };

Index count_of(const Tensor& x) {
  require(x.dim() == 2 && x.size(0) > 0, "the training data must have at least one sample");
  return x.size(0);
}

Samples bind_samples(Call& call, const Choices& choices, const Tensors& data) {
  require(data.size() == 3, "samples are x, targets and scale");
  const Index count = count_of(data[0]);
  return {call.rows("x", data[0], count, choices.inputs),
          call.view("y", data[1], 1, count, choices.outputs),
          call.view("scale", data[2], 1, count, choices.outputs), count};
}

Windows bind_windows(Call& call, Choices& choices, const Tensors& data, int64_t method,
                     int64_t substeps) {
  require(data.size() == 4u + (choices.inputs > choices.outputs),
          "windows are y0, targets, scale, t and, if the model has inputs, their segments");
  const Index count = count_of(data[0]);
  const auto problem =
      bind_problem(call, choices, method, data[0], data[3], data.size() > 4 ? &data[4] : nullptr)
          .problem;
  require(problem.intervals > 0, "a window needs at least two times");
  check_substeps(problem, substeps);
  return {problem, substeps, call.view("y", data[1], problem.intervals, count, choices.outputs),
          call.view("scale", data[2], problem.intervals, count, choices.outputs), count};
}

Quadratic bind_quadratic(Call& call, const Choices& choices, const Tensors& data) {
  require(data.size() == 4, "a quadratic is its anchor, slope, curvature and value");
  require(monomials_of(choices) * choices.outputs <= kMaxWeights &&
              monomials_of(choices) <= kMaxMonomials,
          "this model has too many monomials");
  const Index monomials = monomial_count(choices.inputs, choices.degree);
  return {call.input("the anchor", data[0], choices.outputs * monomials),
          call.input("the slope", data[1], choices.outputs * monomials),
          call.input("the curvature", data[2], monomials * monomials),
          call.input("the value", data[3], 1)};
}

TrainingSet bind_training_set(Call& call, Choices& choices, int64_t kind, const Tensors& data,
                              int64_t method, int64_t substeps) {
  if (kind == kSamples) return bind_samples(call, choices, data);
  if (kind == kWindows) return bind_windows(call, choices, data, method, substeps);
  if (kind == kQuadratic) return bind_quadratic(call, choices, data);
  refuse("there is no kind of training data with the number ", kind);
}

std::tuple<Tensor, Tensor> loss_and_gradient_op(Tensor weights, int64_t kind, Tensors data,
                                                Sizes architecture, int64_t plan, int64_t method,
                                                int64_t substeps) {
  Call call(weights);
  BoundModel model = unbound_model(architecture, plan);
  const Shape shape = derive(model.choices);
  point_into(call.context(), shape, call.input("the weights", weights, weight_count(shape)),
             model.weights);
  const TrainingSet set = bind_training_set(call, model.choices, kind, data, method, substeps);
  const Tensor loss = call.empty({}), gradient = call.empty({weight_count(shape)});
  point_into(call.context(), shape, gradient.mutable_data_ptr(), model.gradients);
  loss_and_gradient(call.context(), model, set, loss.mutable_data_ptr());
  return {loss, gradient};
}

// Takes one step per entry of `rates`, and returns the loss before each.
Tensor adam_steps_op(Tensor vectors, Tensor scalars, Tensor rates, int64_t kind, Tensors data,
                     Sizes architecture, int64_t plan, int64_t method, int64_t substeps,
                     int64_t batch_size, int64_t first_batch, double beta1, double beta2,
                     double epsilon) {
  Call call(vectors);
  BoundModel model = unbound_model(architecture, plan);
  const Shape shape = derive(model.choices);
  const Index size = weight_count(shape), steps = rates.numel();
  const TrainingSet set = bind_training_set(call, model.choices, kind, data, method, substeps);
  require(batch_size >= 1 && 0 <= first_batch && first_batch <= Index{1} << 62,
          "batch_size must be positive, and first_batch between 0 and 2^62");
  const Tensor losses = call.empty({steps});
  const Buffer gradient = call.context().reals(size);
  const AdamUpdate::Args update{
      call.output("Adam's vectors", vectors, AdamUpdate::kVectors * size),
      static_cast<double*>(
          call.output("Adam's scalars", scalars, AdamUpdate::kScalars, ScalarType::Double)),
      gradient.get(),
      losses.mutable_data_ptr(),
      static_cast<const double*>(call.input("rates", rates, steps, ScalarType::Double)),
      size,
      beta1,
      beta2,
      epsilon};
  point_into(call.context(), shape, update.vectors, model.weights);
  point_into(call.context(), shape, gradient.get(), model.gradients);
  adam_steps(call.context(), model, set, {update, steps, batch_size, first_batch});
  return losses;
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("loss_and_gradient", TORCH_BOX(&loss_and_gradient_op));
  library.impl("adam_steps", TORCH_BOX(&adam_steps_op));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(tuckerops, library) {
  library.def(
      "loss_and_gradient(Tensor weights, int kind, Tensor[] data, int[] architecture, int plan, "
      "int method, "
      "int substeps) -> (Tensor, Tensor)");
  library.def(
      "adam_steps(Tensor(a!) vectors, Tensor(b!) scalars, Tensor rates, int kind, Tensor[] data, "
      "int[] "
      "architecture, int plan, int method, int substeps, int batch_size, int first_batch, float "
      "beta1, float beta2, float epsilon) -> Tensor");
}

TK_IMPLEMENT_OPS(implement)

}  // namespace tk::bindings
