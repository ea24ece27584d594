// The ops that apply a model, and that expand it. `tensors` is x, if there is one, then the
// weights.
#include "../cpu/wide/driver.h"
#include "../cpu/wide/models.h"
#include "model.h"

namespace tk::bindings {
namespace {

Index rows_of(const Tensor& x, int features) {
  require(x.dim() > 0 && x.size(x.dim() - 1) == features, "x must have ", features,
          " features in its last dimension");
  return x.numel() / features;
}

Index kept_size(const BoundModel& model, const Tensor& x) {
  require(x.is_cpu(), "only the CPU keeps activations");
  const Index rows = cpu::wide::kept_rows(derive(model.choices));
  return rows ? cpu::wide::kept_size(rows, rows_of(x, model.choices.inputs)) : 0;
}

Tensor outputs_of(Call& call, const BoundModel& model, const Tensor& x) {
  const int inputs = model.choices.inputs, outputs = model.choices.outputs;
  const Index samples = rows_of(x, inputs);
  Sizes sizes = sizes_of(x);
  sizes.back() = outputs;
  const Tensor y = call.empty(sizes);
  evaluate(call.context(), model, call.rows("x", x, samples, inputs),
           fresh_view(y, samples, outputs), samples);
  return y;
}

Tensor evaluate_op(Tensors tensors, Sizes architecture, int64_t plan) {
  Call call(first_tensor(tensors));
  return outputs_of(call, bind_model(call, tensors, 1, architecture, plan), tensors[0]);
}

// Also returns the activations that cost more to compute again than to keep.
std::tuple<Tensor, Tensor> evaluate_keeping_op(Tensors tensors, Sizes architecture, int64_t plan) {
  Call call(first_tensor(tensors));
  BoundModel model = bind_model(call, tensors, 1, architecture, plan);
  const Tensor kept = call.empty({kept_size(model, tensors[0])});
  if (kept.numel() > 0) cpu::wide::clear_kept(model.kept = kept.mutable_data_ptr());
  return {outputs_of(call, model, tensors[0]), kept};
}

Tensors gradients_of(const Tensors& tensors, const Tensor* kept, const Tensor& gy, int64_t wanted,
                     const Sizes& architecture, int64_t plan) {
  const Tensor& x = first_tensor(tensors);
  Call call(x);
  BoundModel model = bind_model(call, tensors, 1, architecture, plan);
  if (kept && kept->numel() > 0)
    model.kept = const_cast<void*>(call.input("the kept activations", *kept, kept_size(model, x)));
  const int inputs = model.choices.inputs, outputs = model.choices.outputs;
  const Index samples = rows_of(x, inputs);
  View gx;
  const Tensors gradients = bind_gradients(call, tensors, 1, wanted, model, gx, inputs);
  evaluate_backward(call.context(), model, call.rows("x", x, samples, inputs),
                    call.rows("the gradient", gy, samples, outputs), gx, samples);
  return gradients;
}

Tensors evaluate_backward_op(Tensors tensors, Tensor gy, int64_t wanted, Sizes architecture,
                             int64_t plan) {
  return gradients_of(tensors, nullptr, gy, wanted, architecture, plan);
}

// The last tensor is what the forward pass kept.
Tensors evaluate_keeping_backward_op(Tensors tensors, Tensor gy, int64_t wanted, Sizes architecture,
                                     int64_t plan) {
  require(!tensors.empty(), "this call needs tensors");
  return gradients_of({tensors.begin(), tensors.end() - 1}, &tensors.back(), gy, wanted,
                      architecture, plan);
}

Tensor coefficients_op(Tensors weights, Sizes architecture) {
  Call call(first_tensor(weights));
  const BoundModel model = bind_model(call, weights, 0, architecture, 0);
  const Program program = required_program(derive(model.choices));
  const Tensor coefficients = call.empty({program.result.columns, program.result.size});
  Expander(call.context(), program, model.weights).expand(coefficients.mutable_data_ptr());
  return coefficients;
}

// Takes cotangents [rows, outputs, monomials] to flat gradients [rows, weights].
Tensor coefficients_pullback_op(Tensors weights, Tensor given, Sizes architecture) {
  Call call(first_tensor(weights));
  BoundModel model = bind_model(call, weights, 0, architecture, 0);
  const Shape shape = derive(model.choices);
  const Program program = required_program(shape);
  require(given.dim() == 3, "the cotangents must be [rows, outputs, monomials]");
  const Index rows = given.size(0);
  const void* cotangents =
      call.input("the cotangents", given, rows * program.result.columns * program.result.size);
  const Tensor gradients = call.empty({rows, weight_count(shape)});
  if (rows == 0) return gradients;
  point_into(call.context(), shape, gradients.mutable_data_ptr(), model.gradients);
  Expander(call.context(), program, model.weights)
      .pull_back_rows(cotangents, rows, model.gradients, weight_count(shape));
  return gradients;
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("evaluate", TORCH_BOX(&evaluate_op));
  library.impl("evaluate_backward", TORCH_BOX(&evaluate_backward_op));
  library.impl("evaluate_keeping", TORCH_BOX(&evaluate_keeping_op));
  library.impl("evaluate_keeping_backward", TORCH_BOX(&evaluate_keeping_backward_op));
  library.impl("coefficients", TORCH_BOX(&coefficients_op));
  library.impl("coefficients_pullback", TORCH_BOX(&coefficients_pullback_op));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(tuckerops, library) {
  library.def("evaluate(Tensor[] tensors, int[] architecture, int plan) -> Tensor");
  library.def(
      "evaluate_backward(Tensor[] tensors, Tensor gradient, int wanted, int[] architecture, int "
      "plan) -> Tensor[]");
  library.def(
      "evaluate_keeping(Tensor[] tensors, int[] architecture, int plan) -> (Tensor, Tensor)");
  library.def(
      "evaluate_keeping_backward(Tensor[] tensors, Tensor gradient, int wanted, int[] "
      "architecture, int plan) -> Tensor[]");
  library.def("coefficients(Tensor[] weights, int[] architecture) -> Tensor");
  library.def(
      "coefficients_pullback(Tensor[] weights, Tensor cotangents, int[] architecture) -> Tensor");
}

TK_IMPLEMENT_OPS(implement)

}  // namespace tk::bindings
