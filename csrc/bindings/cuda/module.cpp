// The extension tuckerops._cuda. It hands the CUDA back end to tuckerops._C, and lets tests plan
// and compile kernels on a machine without a GPU.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>

#include "../../cuda/backend.h"
#include "../../cuda/compiler.h"
#include "../../cuda/driver.h"
#include "../../engine/limits.h"

namespace py = pybind11;
using py::literals::operator""_a;

namespace tk::cuda {
namespace {

Dtype dtype_of(bool float64) { return float64 ? Dtype::kFloat64 : Dtype::kFloat32; }

template <class Kernel>
Kernel named(const std::vector<std::string>& names, const std::string& name) {
  const auto found = std::find(names.begin(), names.end(), name);
  require(found != names.end(), "there is no kernel called '", name, "'");
  return static_cast<Kernel>(found - names.begin());
}

// The plan and source of a launch that wants every weight's gradient, if its kernel has any.
// `terms` is -1 without sensitivities, and `limits` lists the fields of DeviceLimits.
py::object describe(const std::string& name, bool float64, const std::vector<int64_t>& architecture,
                    Index samples, const std::array<int, 4>& limits, int method, bool wants_input,
                    bool expanded, bool folded, int terms, double sample_cost) {
  const auto kernel = named<LaneKernel>(lane_kernel_names(), name);
  Choices choices = parse_architecture(architecture);
  choices.method = method;
  choices.expanded = expanded;
  if (folded) choices.variant = kFoldedV1;
  choices.sensitivities = terms >= 0;
  choices.terms = std::max(terms, 0);
  if (has_gradients(kernel)) {
    choices.wanted = (wants_input ? kWantsInput : 0) | expanded << kCoefficients;
    for (const int block : weight_blocks(choices)) choices.wanted |= 1 << block;
  }
  const DeviceLimits device{limits[0], limits[1], limits[2], limits[3]};
  const auto plan = plan_launch(kernel, dtype_of(float64), derive(choices), samples, device);
  if (!plan) return py::none();
  const Tuning& tuning = plan->tuning();
  return py::dict("source"_a = lane_source(plan->specialisation), "threads"_a = plan->threads(),
                  "shared_bytes"_a = plan->shared_bytes(), "parts"_a = plan->parts,
                  "blocks"_a = blocks_per_part(*plan, samples, 0, limits[1]),
                  "launch_samples"_a = cuts_of(*plan, sample_cost, limits[1], device).per_launch,
                  "slots"_a = tuning.slots, "held"_a = tuning.held != 0,
                  "global_sums"_a = tuning.global_sums != 0);
}

// The kernels that are the same for every shape.
py::dict plain_sources(bool float64) {
  py::dict sources("ColumnSums"_a = column_sums_source(dtype_of(float64)));
  for (const std::string& name : team_kernel_names())
    sources[name.c_str()] =
        team_source(named<TeamKernel>(team_kernel_names(), name), dtype_of(float64));
  return sources;
}

std::vector<Source> expansion_sources(bool float64, const std::vector<int64_t>& architecture) {
  const Choices model = parse_architecture(architecture);
  return {expansion_source(TeamKernel::Expand, dtype_of(float64), model),
          expansion_source(TeamKernel::ExpandBackward, dtype_of(float64), model)};
}

// Returns the image and the compiler's report, which lists registers and spills.
py::tuple compile(const std::string& nvrtc, Source source, int architecture) {
  source.options.emplace_back("--ptxas-options=-v");
  Compiled compiled;
  {
    const py::gil_scoped_release released;
    compiled = Compiler(nvrtc).compile(source, architecture);
  }
  return py::make_tuple(py::bytes(compiled.image), compiled.log);
}

}  // namespace
}  // namespace tk::cuda

PYBIND11_MODULE(_cuda, module) {
  using namespace tk::cuda;
  py::class_<Source>(module, "Source").def_readonly("text", &Source::text);
  // Never freed: other threads may still be launching when Python exits.
  module.def(
      "open_backend",
      [](const std::string& driver, const std::string& nvrtc, const std::string& cache) {
        return py::capsule(open_backend(driver, nvrtc, cache).release());
      },
      "driver"_a, "nvrtc"_a, "cache"_a);
  module.def("nvrtc_version", [](const std::string& nvrtc) { return Compiler(nvrtc).version(); });
  module.def("architecture", [](const std::string& driver, int device) {
    return Driver(driver).limits(device).architecture;
  });
  module.def("describe", &describe, "kernel"_a, "float64"_a, "architecture"_a, "samples"_a,
             "limits"_a, "method"_a = 0, "wants_input"_a = false, "expanded"_a = false,
             "folded"_a = false, "terms"_a = -1, "sample_cost"_a = 1);
  module.def("plain_sources", &plain_sources, "float64"_a);
  module.def("expansion_sources", &expansion_sources, "float64"_a, "architecture"_a);
  module.def("compile", &compile, "nvrtc"_a, "source"_a, "architecture"_a);
}
