// A shared library opened at run time, so that the extension builds and imports without it.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace tk::cuda {

class Library {
 public:
  // It is never closed: kernels and contexts outlive any owner.
  explicit Library(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW)) {
    if (!handle_) throw std::runtime_error(dlerror());
  }

  void* symbol(const char* name) const {
    void* address = dlsym(handle_, name);
    if (!address) throw std::runtime_error(std::string("this CUDA installation lacks ") + name);
    return address;
  }

 private:
  void* const handle_;
};

}  // namespace tk::cuda

// Declares a member that calls `function` of the member `library`. NVIDIA's headers supply its
// type and, by a macro, the version in its name.
#define TK_QUOTED(name) #name
#define TK_IMPORT(function)              \
  decltype(&::function) const function = \
      reinterpret_cast<decltype(&::function)>(library.symbol(TK_QUOTED(function)))
