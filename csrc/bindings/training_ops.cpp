// The fused loss and Adam, on one flat vector of weights.
//
// Where substeps is 0, `data` is x, targets and scale, or the four tensors of a Quadratic.
// Otherwise it is y0, targets, scale, t and, if the model has inputs, their segments.
#include <tuple>

#include "model.h"

namespace tk::bindings {
namespace {

Quadratic bind_quadratic(Call& call, const Choices& choices, const Tensors& data) {
  require(monomials_of(choices) * choices.outputs <= kMaxWeights &&
              monomials_of(choices) <= kMaxMonomials,
          "this model has too many monomials");
  const Index monomials = monomial_count(choices.inputs, choices.degree);
  return {call.input("the anchor", data[0], choices.outputs * monomials),
          call.input("the slope", data[1], choices.outputs * monomials),
          call.input("the curvature", data[2], monomials * monomials),
          call.input("the value", data[3], 1)};
}

TrainingSet bind_training_set(Call& call, Choices& choices, const Tensors& data, int64_t method,
                              int64_t substeps) {
  if (substeps == 0 && data.size() == 4)
    return {{}, 0, {}, {}, 1, bind_quadratic(call, choices, data)};
  require(data.size() >= (substeps ? 4u : 3u), "the training data is incomplete");
  require(data[0].dim() == 2 && data[0].size(0) > 0,
          "the training data must have at least one sample");
  TrainingSet set{{}, substeps, {}, {}, data[0].size(0), {}};
  if (substeps) {
    set.problem =
        bind_problem(call, choices, method, data[0], data[3], data.size() > 4 ? &data[4] : nullptr)
            .problem;
    require(set.problem.intervals > 0, "a window needs at least two times");
    check_substeps(set.problem, substeps);
  } else {
    set.problem.y0 = call.rows("x", data[0], set.samples, choices.inputs);
  }
  const Index steps = substeps ? set.problem.intervals : 1;
  set.targets = call.view("y", data[1], steps, set.samples, choices.outputs);
  set.scale = call.view("scale", data[2], steps, set.samples, choices.outputs);
  return set;
}

std::tuple<Tensor, Tensor> loss_and_gradient_op(Tensor weights, Tensors data, Sizes architecture,
                                                int64_t plan, int64_t method, int64_t substeps) {
  Call call(weights);
  BoundModel model = unbound_model(architecture, plan);
  const Shape shape = derive(model.choices);
  point_into(call.context(), shape, call.input("the weights", weights, weight_count(shape)),
             model.weights);
  const TrainingSet set = bind_training_set(call, model.choices, data, method, substeps);
  const Tensor loss = call.empty({}), gradient = call.empty({weight_count(shape)});
  point_into(call.context(), shape, gradient.mutable_data_ptr(), model.gradients);
  loss_and_gradient(call.context(), model, set, loss.mutable_data_ptr());
  return {loss, gradient};
}

// Takes one step per entry of `rates`, and returns the loss before each.
Tensor adam_steps_op(Tensor vectors, Tensor scalars, Tensor rates, Tensors data, Sizes architecture,
                     int64_t plan, int64_t method, int64_t substeps, int64_t batch_size,
                     int64_t first_batch, double beta1, double beta2, double epsilon) {
  Call call(vectors);
  BoundModel model = unbound_model(architecture, plan);
  const Shape shape = derive(model.choices);
  const Index size = weight_count(shape), steps = rates.numel();
  const TrainingSet set = bind_training_set(call, model.choices, data, method, substeps);
  require(batch_size >= 1 && first_batch >= 0,
          "batch_size must be positive, and first_batch not negative");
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
  const Index batch = lesser<Index>(batch_size, set.samples);
  adam_steps(call.context(), model, set,
             {update, steps, batch, first_batch % ((set.samples + batch - 1) / batch)});
  return losses;
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("loss_and_gradient", TORCH_BOX(&loss_and_gradient_op));
  library.impl("adam_steps", TORCH_BOX(&adam_steps_op));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(tuckerops, library) {
  library.def(
      "loss_and_gradient(Tensor weights, Tensor[] data, int[] architecture, int plan, int method, "
      "int substeps) -> (Tensor, Tensor)");
  library.def(
      "adam_steps(Tensor(a!) vectors, Tensor(b!) scalars, Tensor rates, Tensor[] data, int[] "
      "architecture, int plan, int method, int substeps, int batch_size, int first_batch, float "
      "beta1, float beta2, float epsilon) -> Tensor");
}

TK_IMPLEMENT_OPS(implement)

}  // namespace tk::bindings
