// The CUDA driver's interface over host threads and host memory. It refuses what a real driver
// would: a call without the right context, too much shared memory, or a wait during a capture.
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "controls.h"
#include "grid.h"

EmulatorControls emulator_controls;

struct CUctx_st {
  int device;
};

struct CUfunc_st {
  CUcontext context;
  emulator::Kernel kernel;
  unsigned most_threads;
  unsigned most_shared_bytes;
};

struct CUmod_st {
  CUfunc_st function;
};

namespace {

CUctx_st primary_contexts[emulator::kDevices] = {{0}, {1}};
std::deque<CUmod_st> modules;
std::mutex modules_mutex;
thread_local std::vector<CUcontext> contexts;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUcontext current() { return contexts.empty() ? nullptr : contexts.back(); }

CUresult check_stream(CUstream stream) {
  if (!current()) return CUDA_ERROR_INVALID_CONTEXT;
  return stream && stream->device != current()->device ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

template <class T>
CUresult give(T* to, T value) {
  *to = value;
  return CUDA_SUCCESS;
}

// The file stays open, so that no later library gets the same name.
void* open_image(const void* image) {
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return nullptr;
  const ssize_t size = header.e_shoff + header.e_shnum * header.e_shentsize;
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  if (write(file, image, size) != size) return nullptr;
  const std::string path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file);
  return dlopen(path.c_str(), RTLD_NOW);
}

}  // namespace

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult result, const char** text) {
  static thread_local std::string last;
  last = "emulated error " + std::to_string(result);
  return give(text, last.c_str());
}

CUresult cuDeviceGetCount(int* count) { return give(count, emulator::kDevices); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, emulator_controls.architecture / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return give(value, emulator_controls.architecture % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, emulator::kProcessors);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, emulator_controls.shared_bytes);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return give(value, emulator_controls.shared_bytes + 1024);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return give(context, primary_contexts + device);
}

CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current()); }

CUresult cuCtxPushCurrent(CUcontext context) {
  contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (!current()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = current();
  contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (!current()) return CUDA_ERROR_INVALID_CONTEXT;
  if (emulator_controls.capturing && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  CUfunc_st function{current(), {}, 0, 48 << 10};
  for (emulator::Copy& copy : function.kernel) {
    void* library = open_image(image);
    if (!library) return CUDA_ERROR_INVALID_IMAGE;
    copy = {reinterpret_cast<decltype(copy.entry)>(dlsym(library, "entry")),
            reinterpret_cast<decltype(copy.spoil_statics)>(dlsym(library, "spoil_statics"))};
    function.most_threads = *static_cast<unsigned*>(dlsym(library, "most_threads"));
  }
  const std::lock_guard lock(modules_mutex);
  return give(module, &modules.emplace_back(CUmod_st{function}));
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (std::strcmp(name, "tuckerops_kernel") != 0) return CUDA_ERROR_NOT_FOUND;
  return give(function, &module->function);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
      value > emulator_controls.shared_bytes)
    return CUDA_ERROR_INVALID_VALUE;
  return give<unsigned>(&function->most_shared_bytes, value);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int,
                                                     size_t shared_bytes) {
  return give(blocks, shared_bytes > function->most_shared_bytes ? 0 : 2);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  if (const CUresult wrong = check_stream(stream)) return wrong;
  if (function->context != current()) return CUDA_ERROR_INVALID_HANDLE;
  if (blocks == 0 || threads == 0 || threads % 32 || threads > function->most_threads || extra ||
      shared_bytes > function->most_shared_bytes || grid_y * grid_z * block_y * block_z != 1)
    return CUDA_ERROR_INVALID_VALUE;
  if (emulator_controls.fails_launches) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  ++std::atomic_ref(emulator_controls.launches);
  if (stream) ++stream->launches;
  emulator::run_grid(function->kernel, blocks, threads, shared_bytes, parameters);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (const CUresult wrong = check_stream(stream)) return wrong;
  std::memcpy(to, reinterpret_cast<const void*>(from), bytes);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  if (const CUresult wrong = check_stream(stream)) return wrong;
  return give(status, emulator_controls.capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                  : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamSynchronize(CUstream stream) {
  if (emulator_controls.capturing) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  ++std::atomic_ref(emulator_controls.waits);
  return check_stream(stream);
}
