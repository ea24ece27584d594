// NVRTC, which turns a kernel's source into an image that the driver can load.
#pragma once

#include <nvrtc.h>

#include "library.h"
#include "source.h"

namespace tk::cuda {

struct Compiled {
  std::string image, log;
};

class Compiler {
 public:
  explicit Compiler(const std::string& path) : library(path) {}

  std::string version() const;
  // Machine code or, for a GPU that is newer than this NVRTC, PTX for the driver to finish.
  Compiled compile(const Source& source, int architecture) const;

 private:
  void check(nvrtcResult result, const std::string& log = "") const;
  int nearest_architecture(int architecture) const;

  const Library library;
  TK_IMPORT(nvrtcVersion);
  TK_IMPORT(nvrtcGetErrorString);
  TK_IMPORT(nvrtcGetNumSupportedArchs);
  TK_IMPORT(nvrtcGetSupportedArchs);
  TK_IMPORT(nvrtcCreateProgram);
  TK_IMPORT(nvrtcDestroyProgram);
  TK_IMPORT(nvrtcCompileProgram);
  TK_IMPORT(nvrtcGetProgramLogSize);
  TK_IMPORT(nvrtcGetProgramLog);
  TK_IMPORT(nvrtcGetCUBINSize);
  TK_IMPORT(nvrtcGetCUBIN);
  TK_IMPORT(nvrtcGetPTXSize);
  TK_IMPORT(nvrtcGetPTX);
};

}  // namespace tk::cuda
