// The extension module's tensor-free functions. Importing it also registers the ops.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "../cpu/backend.h"
#include "../cpu/wide/models.h"
#include "../cpu/wide/multilinear.h"
#include "call.h"

namespace py = pybind11;

namespace tk::bindings {

bool python_wants_to_stop() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() == 0) return false;
  // torch would turn anything that an op throws into a RuntimeError, so the op returns as usual.
  const auto raise_again = [](void* pending) {
    std::unique_ptr<py::error_already_set>(static_cast<py::error_already_set*>(pending))->restore();
    return -1;
  };
  Py_AddPendingCall(raise_again, new py::error_already_set);
  return true;
}

void throw_out_of_memory(const std::string& message) {
  // torch lets this kind of exception set its own Python error.
  struct OutOfMemory : py::builtin_exception {
    using py::builtin_exception::builtin_exception;
    void set_error() const override {
      const py::gil_scoped_acquire gil;
      PyErr_SetString(py::module_::import("torch").attr("OutOfMemoryError").ptr(), what());
    }
  };
  throw OutOfMemory(message);
}

namespace {

py::dict limits() {
  using py::literals::operator""_a;
  return py::dict("degree"_a = kMaxDegree, "features"_a = kMaxFeatures, "weights"_a = kMaxWeights,
                  "monomials"_a = kMaxMonomials, "sensitivities"_a = kMaxStates,
                  "times"_a = kMaxTimes, "steps"_a = kMaxSteps,
                  "layer_weights"_a = cpu::wide::kMaxLayerWeights, "kept"_a = cpu::wide::kMaxKept);
}

std::vector<std::string> kinds() {
  std::vector<std::string> names;
  for (int kind = 0; kind < kKinds; ++kind)
    with_traits(kind, [&](auto traits) { names.emplace_back(traits.kName); });
  return names;
}

// Pairs of a name and a shape, also for a model with too many weights.
py::tuple weight_shapes(const Sizes& architecture) {
  py::list shapes;
  each_weight(parse_choices(architecture), [&](const char* name, int, const Axes& axes) {
    shapes.append(
        py::make_tuple(name, py::tuple(py::cast(Sizes(axes.size, axes.size + axes.count)))));
  });
  return shapes;
}

py::dict tableaus() {
  using py::literals::operator""_a;
  py::dict all;
  for (int method = 0; method < kMethods; ++method) {
    const Tableau table = tableau(method);
    const int slopes = table.stages + table.adaptive() + table.dense_stages;
    const auto first = [](const double* row, int count) {
      return std::vector<double>(row, row + count);
    };
    std::vector<std::vector<double>> a, errors, dense;
    for (int row = 0; row <= table.stages + table.dense_stages; ++row)
      a.push_back(first(table.a[row], row));
    for (int which = 0; which < 2 && table.error_orders[which]; ++which)
      errors.push_back(first(table.errors[which], table.stages + 1));
    for (int row = 0; row < slopes && table.adaptive(); ++row)
      dense.push_back(first(table.dense[row], table.dense_order));
    all[kMethodNames[method]] = py::dict(
        "index"_a = method, "stages"_a = table.stages, "estimate_order"_a = table.estimate_order(),
        "a"_a = a, "c"_a = first(table.c, slopes), "errors"_a = errors, "dense"_a = dense);
  }
  return all;
}

// Whether the device's back end can run the kernels behind an op, with every gradient asked for.
// If the choice is `automatic`, a model on samples must also suit them, or the wide plan is better.
bool serves(int device, bool float64, const Sizes& architecture, const std::string& op, int method,
            int terms, bool automatic) {
  Backend* backend = backend_for(device >= 0);
  Choices choices = parse_architecture(architecture);
  require(0 <= method && method < kMethods &&
              terms <= kMaxStates / choices.outputs - choices.outputs - 1,
          "no such solve");
  choices.method = method;
  choices.sensitivities = terms >= 0;
  choices.terms = greater(terms, 0);
  const auto fits = [&](LaneKernel kernel, bool gradients) {
    choices.wanted = 0;
    if (gradients)
      for (const int block : weight_blocks(choices)) choices.wanted |= 1 << block | kWantsInput;
    const Dtype dtype = float64 ? Dtype::kFloat64 : Dtype::kFloat32;
    const bool has_rival = automatic && (op == "evaluate" || op == "sample_loss");
    return backend && backend->serves(device, kernel, dtype, derive(choices)) &&
           (!has_rival || backend->suits(kernel, dtype, derive(choices)));
  };
  if (op == "evaluate")
    return fits(LaneKernel::Evaluate, false) && fits(LaneKernel::EvaluateBackward, true);
  if (op == "runge_kutta")
    return fits(LaneKernel::FixedSolve, false) && fits(LaneKernel::FixedBackward, true);
  if (op == "adaptive_solve")
    return fits(LaneKernel::AdaptiveSolve, false) && fits(LaneKernel::AdaptiveBackward, true);
  if (op == "sensitivities") return fits(LaneKernel::FixedSolve, false);
  if (op == "sample_loss") return fits(LaneKernel::SampleLoss, true);
  if (op == "window_loss") return fits(LaneKernel::WindowLoss, true);
  refuse("there is no op called '", op, "'");
}

}  // namespace
}  // namespace tk::bindings

PYBIND11_MODULE(_C, module) {
  using namespace tk;
  module.def("limits", &bindings::limits);
  module.def("kinds", &bindings::kinds);
  module.def("weight_shapes", &bindings::weight_shapes);
  module.def("tableaus", &bindings::tableaus);
  module.def("kept_rows", [](const bindings::Sizes& architecture) {
    return cpu::wide::kept_rows(derive(parse_architecture(architecture)));
  });
  module.def("layer_kept_rows", &bindings::layer_kept_rows);
  module.def("serves", &bindings::serves);
  module.def("compiler", [] { return __VERSION__; });
  module.def("instruction_sets", &cpu::instruction_sets);
  module.def("instruction_set", &cpu::instruction_set);
  module.def("use_instruction_set", &cpu::use_instruction_set);
  module.def("fma_peak", [](bool float64, int threads) {
    return cpu::fma_peak(float64 ? Dtype::kFloat64 : Dtype::kFloat32, threads);
  });
  module.def("install_backend", [](bool cuda, const std::optional<py::capsule>& backend) {
    bindings::install_backend(cuda, backend ? backend->get_pointer<Backend>() : nullptr);
  });
}
