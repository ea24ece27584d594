// The ops that apply a model, and that expand it. `tensors` is x, if there is one, then the
// weights.
#include "model.h"

namespace tk::bindings {
namespace {

Index rows_of(const Tensor& x, int features) {
  require(x.dim() > 0 && x.size(x.dim() - 1) == features, "x must have ", features,
          " features in its last dimension");
  return x.numel() / features;
}

Tensor evaluate_op(Tensors tensors, Sizes architecture, int64_t plan) {
  const Tensor& x = first_tensor(tensors);
  Call call(x);
  const BoundModel model = bind_model(call, tensors, 1, architecture, plan);
  const int inputs = model.choices.inputs, outputs = model.choices.outputs;
  const Index samples = rows_of(x, inputs);
  Sizes sizes = sizes_of(x);
  sizes.back() = outputs;
  const Tensor y = call.empty(sizes);
  evaluate(call.context(), model, call.rows("x", x, samples, inputs),
           fresh_view(y, samples, outputs), samples);
  return y;
}

Tensors evaluate_backward_op(Tensors tensors, Tensor gy, int64_t wanted, Sizes architecture,
                             int64_t plan) {
  const Tensor& x = first_tensor(tensors);
  Call call(x);
  BoundModel model = bind_model(call, tensors, 1, architecture, plan);
  const int inputs = model.choices.inputs, outputs = model.choices.outputs;
  const Index samples = rows_of(x, inputs);
  View gx;
  const Tensors gradients = bind_gradients(call, tensors, 1, wanted, model, gx, inputs);
  evaluate_backward(call.context(), model, call.rows("x", x, samples, inputs),
                    call.rows("the gradient", gy, samples, outputs), gx, samples);
  return gradients;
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
  library.impl("coefficients", TORCH_BOX(&coefficients_op));
  library.impl("coefficients_pullback", TORCH_BOX(&coefficients_pullback_op));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(tuckerops, library) {
  library.def("evaluate(Tensor[] tensors, int[] architecture, int plan) -> Tensor");
  library.def(
      "evaluate_backward(Tensor[] tensors, Tensor gradient, int wanted, int[] architecture, int "
      "plan) -> Tensor[]");
  library.def("coefficients(Tensor[] weights, int[] architecture) -> Tensor");
  library.def(
      "coefficients_pullback(Tensor[] weights, Tensor cotangents, int[] architecture) -> Tensor");
}

TK_IMPLEMENT_OPS(implement)

}  // namespace tk::bindings
