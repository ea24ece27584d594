// Compiled kernels on disk. The cache only saves time: any trouble with it means a new compilation.
//
// A file appears by an atomic rename and starts with a checksum. So there is no lock for a killed
// process to leave behind, and a damaged file is never loaded.
#pragma once

#include <filesystem>

#include "compiler.h"

namespace tk::cuda {

class KernelCache {
 public:
  KernelCache(const Compiler& compiler, std::filesystem::path folder);

  std::string image(const Source& source, int architecture) const;

 private:
  const Compiler& compiler_;
  const std::filesystem::path folder_;
  const std::string toolchain_;  // the compiler's version and the digest of the header
};

}  // namespace tk::cuda
