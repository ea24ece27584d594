// NVRTC's interface over the host's compiler. The image that it makes is a shared library.
// The build defines EMULATOR_COMPILER, a command with flags, and EMULATOR_FOLDER, this folder.
#include <nvrtc.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "controls.h"

struct _nvrtcProgram {
  std::string source, header_name, header, image, log;
  bool ptx = false;
};

namespace {

constexpr int kArchitectures[] = {80, 90};

constexpr const char* kEntry = R"(
EXPORTED void entry(emulator::Thread& thread, void** parameters) {
  call_kernel(tuckerops_kernel, thread, parameters);
}
)";

std::string contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

nvrtcResult give_size(const std::string& bytes, size_t* size) {
  *size = bytes.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult give(const std::string& bytes, char* to) {
  std::memcpy(to, bytes.c_str(), bytes.size() + 1);
  return NVRTC_SUCCESS;
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = *minor = 0;
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult) { return "the emulated NVRTC failed"; }

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(kArchitectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  std::memcpy(architectures, kArchitectures, sizeof kArchitectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int count,
                               const char* const* headers, const char* const* names) {
  if (count != 1) return NVRTC_ERROR_INVALID_INPUT;
  *program = new _nvrtcProgram{source, names[0], headers[0], "", ""};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  ++std::atomic_ref(emulator_controls.compilations);
  std::string folder = std::filesystem::temp_directory_path() / "tuckerops-XXXXXX";
  if (!mkdtemp(folder.data())) return NVRTC_ERROR_INTERNAL_ERROR;
  const std::string dynamic_shared = "extern __shared__";
  program->header.replace(program->header.find(dynamic_shared), dynamic_shared.size(),
                          "extern thread_local");
  std::ofstream(folder + "/" + program->header_name) << program->header;
  std::ofstream(folder + "/kernel.cpp") << program->source << kEntry;
  std::string command = "cd '" + folder +
                        "' && " EMULATOR_COMPILER
                        " -std=c++20 -w -pipe -shared -fPIC -nostdinc -nostdlib -fvisibility=hidden"
                        " -fno-exceptions -fno-strict-aliasing"
                        " -include '" EMULATOR_FOLDER "/intrinsics.h' kernel.cpp -o image 2> log";
  for (int i = 0; i < count; ++i) {
    const std::string option = options[i];
    if (option.starts_with("-D")) command += " " + option;
    program->ptx |= option.starts_with("--gpu-architecture=compute_");
  }
  const bool built = std::system(command.c_str()) == 0;
  program->image = contents(folder + "/image");
  program->log = contents(folder + "/log");
  std::filesystem::remove_all(folder);
  return built ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return give_size(program->log, size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return give(program->log, log); }

// As with the real one, a virtual architecture gives no machine code.
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return program->ptx ? NVRTC_ERROR_INVALID_PROGRAM : give_size(program->image, size);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) { return give(program->image, cubin); }

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
  return give_size(program->image, size);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) { return give(program->image, ptx); }
