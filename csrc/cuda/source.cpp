#include "source.h"

#include <cstring>

namespace tk::cuda {
namespace {

#define TK_SIZE(Kernel) sizeof(Kernel::Args),
constexpr size_t kLaneArgsBytes[] = {TK_LANE_KERNELS(TK_SIZE)};
constexpr size_t kTeamArgsBytes[] = {TK_TEAM_KERNELS(TK_SIZE)};
#undef TK_SIZE

#define TK_CHECK(Kernel)                                         \
  static_assert(sizeof(LaneCall) + sizeof(Kernel::Args) <= 4096, \
                "a CUDA kernel takes at most 4 KB of parameters");
TK_LANE_KERNELS(TK_CHECK)
TK_TEAM_KERNELS(TK_CHECK)
#undef TK_CHECK

std::string real_name(Dtype dtype) { return dtype == Dtype::kFloat32 ? "float" : "double"; }

template <class Ints>
std::string listed(const Ints& ints) {
  int values[sizeof ints / sizeof(int)];
  std::memcpy(values, &ints, sizeof ints);
  std::string text;
  for (const int value : values) text += (text.empty() ? "{" : ", ") + std::to_string(value);
  return text + "}";
}

// The size check proves that the device's compiler lays out the arguments as the host's does.
std::string entry(int threads, const std::string& before, const std::string& args, size_t bytes,
                  const std::string& call) {
  return "static_assert(sizeof(" + args + ") == " + std::to_string(bytes) + ");\n" +
         "extern \"C\" __global__ void __launch_bounds__(" + std::to_string(threads) + ", 1)\n" +
         kEntryName + "(" + before + "const __grid_constant__ " + args + " args) {\n  " + call +
         ";\n}\n";
}

std::string spec(const std::string& kernel, Dtype dtype, const Choices& choices,
                 const std::string& more) {
  return "struct Spec {\n  using Kernel = " + kernel + ";\n  using Real = " + real_name(dtype) +
         ";\n  static TK_FN constexpr Choices choices() { return " + listed(choices) + "; }\n" +
         more + "};\n";
}

Source source_of(const std::string& body) {
  return {std::string("#include \"") + kHeaderName + "\"\nusing namespace tk;\n" +
              "using namespace tk::cuda;\n" + body,
          {"--std=c++20", "-DTK_FIXED_SHAPE", "--device-as-default-execution-space"}};
}

}  // namespace

#define TK_NAME(Kernel) #Kernel,
const std::vector<std::string>& lane_kernel_names() {
  static const std::vector<std::string> names{TK_LANE_KERNELS(TK_NAME)};
  return names;
}

const std::vector<std::string>& team_kernel_names() {
  static const std::vector<std::string> names{TK_TEAM_KERNELS(TK_NAME)};
  return names;
}
#undef TK_NAME

Source lane_source(const Specialisation& given) {
  const int index = static_cast<int>(given.kernel);
  const std::string& kernel = lane_kernel_names()[index];
  return source_of(
      spec(kernel, given.dtype, given.choices,
           "  static TK_FN constexpr Tuning tuning() { return " + listed(given.tuning) + "; }\n") +
      entry(given.tuning.warps * kWarp, "const __grid_constant__ LaneCall call, ",
            kernel + "::Args", kLaneArgsBytes[index], "run_lanes<Spec>(call, args)"));
}

Source team_source(TeamKernel kernel, Dtype dtype) {
  const int index = static_cast<int>(kernel);
  const std::string& name = team_kernel_names()[index];
  return source_of(entry(kTeamThreads, "", name + "::Args", kTeamArgsBytes[index],
                         "run_team<" + name + ", " + real_name(dtype) + ">(args)"));
}

Source expansion_source(TeamKernel kernel, Dtype dtype, const Choices& choices) {
  const int index = static_cast<int>(kernel);
  const std::string& name = team_kernel_names()[index];
  return source_of(spec(name, dtype, choices, "") + entry(kExpansionThreads, "", name + "::Args",
                                                          kTeamArgsBytes[index],
                                                          "run_expansion<Spec>(args)"));
}

Source column_sums_source(Dtype dtype) {
  return source_of(entry(kWarp * kWarp, "", "ColumnSums", sizeof(ColumnSums),
                         "sum_columns<" + real_name(dtype) + ">(args)"));
}

}  // namespace tk::cuda
