#include "compiler.h"

#include <algorithm>
#include <memory>

namespace tk::cuda {

void Compiler::check(nvrtcResult result, const std::string& log) const {
  if (result != NVRTC_SUCCESS)
    throw std::runtime_error(std::string("tuckerops could not compile a CUDA kernel: ") +
                             nvrtcGetErrorString(result) + "\n" + log);
}

std::string Compiler::version() const {
  int major = 0, minor = 0;
  check(nvrtcVersion(&major, &minor));
  return std::to_string(major) + "." + std::to_string(minor);
}

int Compiler::nearest_architecture(int architecture) const {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> ascending(count);
  check(nvrtcGetSupportedArchs(ascending.data()));
  const auto newer = std::upper_bound(ascending.begin(), ascending.end(), architecture);
  if (newer == ascending.begin())
    throw std::runtime_error("NVRTC " + version() + " does not support this GPU (sm_" +
                             std::to_string(architecture) + ")");
  return newer[-1];
}

Compiled Compiler::compile(const Source& source, int architecture) const {
  const int nearest = nearest_architecture(architecture);
  const bool exact = nearest == architecture;
  const std::string target =
      (exact ? "--gpu-architecture=sm_" : "--gpu-architecture=compute_") + std::to_string(nearest);
  std::vector<const char*> options{target.c_str()};
  for (const std::string& option : source.options) options.push_back(option.c_str());

  nvrtcProgram program = nullptr;
  const char* const header = kHeaderText;
  check(nvrtcCreateProgram(&program, source.text.c_str(), "kernel.cu", 1, &header, &kHeaderName));
  const std::unique_ptr<nvrtcProgram, decltype(nvrtcDestroyProgram)> owner(&program,
                                                                           nvrtcDestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  };
  const nvrtcResult result =
      nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  const std::string log = fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str();
  check(result, log);
  return {exact ? fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN) : fetch(nvrtcGetPTXSize, nvrtcGetPTX),
          log};
}

}  // namespace tk::cuda
