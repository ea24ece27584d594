// The CUDA back end: plans a launch, finds or compiles its kernel, and queues it.
#pragma once

#include <string>

#include "../engine/backend.h"

namespace tk::cuda {

// `driver` and `nvrtc` name the libraries to open, and `cache` the folder for compiled kernels.
std::unique_ptr<Backend> open_backend(const std::string& driver, const std::string& nvrtc,
                                      const std::string& cache);

}  // namespace tk::cuda
