// The mean squared error and its gradients in one call, for mse_backward. An op returns the loss,
// then the gradient of each tensor whose bit is set in `wanted`.
#include "model.h"

namespace tk::bindings {
namespace {

// `tensors` is x, then the weights.
Tensors evaluate_mse_op(Tensors tensors, Tensor y, int64_t wanted, Sizes architecture,
                        int64_t plan) {
  const Tensor& x = first_tensor(tensors);
  Call call(x);
  BoundModel model = bind_model(call, tensors, 1, architecture, plan);
  const int inputs = model.choices.inputs, outputs = model.choices.outputs;
  const Index samples = x.numel() / inputs;
  require(samples > 0, "x must have at least one sample");
  const View rows = call.rows("x", x, samples, inputs);
  const Targets targets{
      call.rows("y", y, samples, outputs), {}, 1 / static_cast<double>(samples * outputs)};
  View gx;
  Tensors results = bind_gradients(call, tensors, 1, wanted, model, gx, inputs);
  const Tensor& loss = *results.insert(results.begin(), call.empty({}));
  sample_loss(call.context(), model, rows, targets, gx, samples, loss.mutable_data_ptr());
  return results;
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("evaluate_mse", TORCH_BOX(&evaluate_mse_op));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(tuckerops, library) {
  library.def(
      "evaluate_mse(Tensor[] tensors, Tensor y, int wanted, int[] architecture, int plan) -> "
      "Tensor[]");
}

TK_IMPLEMENT_OPS(implement)

}  // namespace tk::bindings
