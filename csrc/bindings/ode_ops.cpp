// The ODE solvers' ops. `tensors` is y0, t, the inputs if the model has any, then the
// weights.
#include <tuple>

#include "../kernels/ode/order_conditions.h"
#include "model.h"

namespace tk::bindings {
namespace {

// A solve's arguments, checked.
struct Solve {
  Call call;
  const Tensors& tensors;
  size_t first_weight;
  BoundModel model;
  InitialValueProblem problem;
  Index samples;

  Solve(const Tensors& given, const Sizes& architecture, int64_t plan, int64_t method)
      : call(first_tensor(given)), tensors(given) {
    const Choices choices = parse_architecture(architecture);
    first_weight = choices.inputs > choices.outputs ? 3 : 2;
    model = bind_model(call, tensors, first_weight, architecture, plan);
    const BoundProblem bound =
        bind_problem(call, model.choices, method, tensors[0], tensors[1], &tensors[2]);
    problem = bound.problem;
    samples = bound.samples;
  }

  int states() const { return model.choices.outputs; }
  Tensor trajectories() const { return call.empty({problem.intervals + 1, samples, states()}); }
  View cotangents(const Tensor& gy) const {
    return call.view("the gradient", gy, problem.intervals + 1, samples, states());
  }
  Tensors gradients(int64_t wanted, View& gy0) {
    return bind_gradients(call, tensors, first_weight, wanted, model, gy0, states());
  }

  Tolerances tolerances(double rtol, double atol, int64_t max_steps) const {
    require(tableau_sizes(model.choices.method).adaptive(), kMethodNames[model.choices.method],
            " has no error estimate");
    require(rtol >= 0 && atol >= 0 && rtol + atol > 0,
            "rtol and atol must not be negative, nor both zero");
    require(1 <= max_steps && max_steps <= kMaxSteps, "max_steps must be between 1 and ",
            kMaxSteps);
    return {rtol, atol, max_steps};
  }
};

Tensor runge_kutta_op(Tensors tensors, Sizes architecture, int64_t plan, int64_t method,
                      int64_t substeps, bool asynchronous) {
  Solve solve(tensors, architecture, plan, method);
  solve.call.asynchronous = asynchronous;
  check_substeps(solve.problem, substeps);
  const Tensor y = solve.trajectories();
  solve_fixed(solve.call.context(), solve.model, solve.problem, substeps,
              fresh_view(y, solve.samples, solve.states()), solve.samples);
  return y;
}

Tensors runge_kutta_backward_op(Tensors tensors, Tensor gy, int64_t wanted, Sizes architecture,
                                int64_t plan, int64_t method, int64_t substeps, bool asynchronous) {
  Solve solve(tensors, architecture, plan, method);
  solve.call.asynchronous = asynchronous;
  check_substeps(solve.problem, substeps);
  View gy0;
  const Tensors gradients = solve.gradients(wanted, gy0);
  solve_fixed_backward(solve.call.context(), solve.model, solve.problem, substeps,
                       solve.cotangents(gy), gy0, solve.samples);
  return gradients;
}

std::tuple<Tensor, Tensor, Tensor> adaptive_solve_op(Tensors tensors, Sizes architecture,
                                                     int64_t plan, int64_t method, double rtol,
                                                     double atol, int64_t max_steps,
                                                     bool asynchronous) {
  Solve solve(tensors, architecture, plan, method);
  solve.call.asynchronous = asynchronous;
  const Tolerances tolerances = solve.tolerances(rtol, atol, max_steps);
  const Tensor y = solve.trajectories(),
               status = solve.call.empty({solve.samples}, ScalarType::Int);
  const Tensor reached = solve.call.empty({solve.samples}, ScalarType::Double);
  solve_adaptive(solve.call.context(), solve.model, solve.problem, tolerances,
                 fresh_view(y, solve.samples, solve.states()),
                 static_cast<int*>(status.mutable_data_ptr()),
                 static_cast<double*>(reached.mutable_data_ptr()), solve.samples);
  return {y, status, reached};
}

// Here `tensors` ends with the status and the times reached that the solve returned.
Tensors adaptive_solve_backward_op(Tensors tensors, Tensor gy, int64_t wanted, Sizes architecture,
                                   int64_t plan, int64_t method, double rtol, double atol,
                                   int64_t max_steps, bool asynchronous) {
  require(tensors.size() > 2, "this call needs the solve's tensors and results");
  const Tensors arguments(tensors.begin(), tensors.end() - 2);
  Solve solve(arguments, architecture, plan, method);
  solve.call.asynchronous = asynchronous;
  const void* reached =
      solve.call.input("reached", tensors.back(), solve.samples, ScalarType::Double);
  const Tolerances tolerances = solve.tolerances(rtol, atol, max_steps);
  View gy0;
  const Tensors gradients = solve.gradients(wanted, gy0);
  solve_adaptive_backward(solve.call.context(), solve.model, solve.problem, tolerances,
                          static_cast<const double*>(reached), solve.cotangents(gy), gy0,
                          solve.samples);
  return gradients;
}

// See kernels/ode/sensitivity.h for the layout of `start`, `derivatives` and `terms`.
Tensor sensitivities_op(Tensor start, Tensor t, std::optional<Tensor> inputs, Tensor coefficients,
                        Tensor derivatives, Tensor terms, Sizes architecture, int64_t method,
                        int64_t substeps) {
  Call call(start);
  BoundModel model = bind_model(call, {coefficients}, 0, architecture, 0);
  require(model.choices.kind == kPolynomial, "sensitivities are those of a dense polynomial");
  const Index count = terms.numel() / 2, size = model.choices.outputs;
  require(size * (1 + size + count) <= kMaxStates,
          "the states and their sensitivities may number at most ", kMaxStates);
  model.choices.sensitivities = 1;
  model.choices.terms = static_cast<int>(count);
  const Shape shape = derive(model.choices);
  model.weights[kDerivatives] =
      call.input("derivatives", derivatives, shape.block_size[kDerivatives]);
  model.weights[kTerms] = call.input("terms", terms, shape.block_size[kTerms]);
  const auto [problem, samples] =
      bind_problem(call, model.choices, method, start, t, inputs ? &*inputs : nullptr);
  check_substeps(problem, substeps);
  const Tensor y = call.empty({problem.intervals + 1, samples, shape.states});
  solve_fixed(call.context(), model, problem, substeps, fresh_view(y, samples, shape.states),
              samples);
  return y;
}

void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("runge_kutta", TORCH_BOX(&runge_kutta_op));
  library.impl("runge_kutta_backward", TORCH_BOX(&runge_kutta_backward_op));
  library.impl("adaptive_solve", TORCH_BOX(&adaptive_solve_op));
  library.impl("adaptive_solve_backward", TORCH_BOX(&adaptive_solve_backward_op));
  library.impl("sensitivities", TORCH_BOX(&sensitivities_op));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(tuckerops, library) {
  library.def(
      "runge_kutta(Tensor[] tensors, int[] architecture, int plan, int method, int substeps, bool "
      "asynchronous=False) -> "
      "Tensor");
  library.def(
      "runge_kutta_backward(Tensor[] tensors, Tensor gradient, int wanted, int[] architecture, int "
      "plan, int method, int substeps, bool asynchronous=False) -> Tensor[]");
  library.def(
      "adaptive_solve(Tensor[] tensors, int[] architecture, int plan, int method, float rtol, "
      "float atol, int max_steps, bool asynchronous) -> (Tensor, Tensor, Tensor)");
  library.def(
      "adaptive_solve_backward(Tensor[] tensors, Tensor gradient, int wanted, int[] architecture, "
      "int plan, int method, float rtol, float atol, int max_steps, bool asynchronous) -> "
      "Tensor[]");
  library.def(
      "sensitivities(Tensor start, Tensor t, Tensor? inputs, Tensor coefficients, Tensor "
      "derivatives, Tensor terms, int[] architecture, int method, int substeps) -> Tensor");
}

TK_IMPLEMENT_OPS(implement)

}  // namespace tk::bindings
