// Every call to the CUDA driver, checked.
#pragma once

#include <cuda.h>

#include <deque>
#include <mutex>

#include "library.h"
#include "plan.h"

namespace tk::cuda {

// A loaded kernel, and how many of its blocks the device runs at once.
struct Function {
  CUfunction handle = nullptr;
  Index resident_blocks = 0;
};

struct Geometry {
  int threads, shared_bytes;
};

class Driver {
 public:
  explicit Driver(const std::string& path);

  // This makes no context, so it costs no memory on the device.
  const DeviceLimits& limits(int device) const { return devices_.at(device).limits; }

  // A stream of one device. While it lives, the device's primary context (which is torch's) is
  // current: autograd's threads may have no context, and the caller may be on another device.
  class Queue {
   public:
    Queue(Driver& driver, int device, void* stream);
    Queue(const Queue&) = delete;
    ~Queue();

    int device() const { return device_; }
    Function load(const std::string& image, const char* name, Geometry geometry) const;
    void launch(const Function& function, Index blocks, Geometry geometry, void** parameters) const;
    bool capturing() const;
    void wait() const;
    // Waits for the stream.
    void read(void* to, const void* from, Index bytes) const;

   private:
    Driver& driver_;
    const int device_;
    const CUstream stream_;
    bool pushed_ = false;
  };

 private:
  struct Device {
    CUdevice handle;
    DeviceLimits limits;
    std::once_flag retained;
    CUcontext context;
  };

  void check(CUresult result, const char* doing) const;

  const Library library;
  TK_IMPORT(cuInit);
  TK_IMPORT(cuGetErrorString);
  TK_IMPORT(cuDeviceGetCount);
  TK_IMPORT(cuDeviceGet);
  TK_IMPORT(cuDeviceGetAttribute);
  TK_IMPORT(cuDevicePrimaryCtxRetain);
  TK_IMPORT(cuCtxGetCurrent);
  TK_IMPORT(cuCtxPushCurrent);
  TK_IMPORT(cuCtxPopCurrent);
  TK_IMPORT(cuThreadExchangeStreamCaptureMode);
  TK_IMPORT(cuModuleLoadData);
  TK_IMPORT(cuModuleGetFunction);
  TK_IMPORT(cuFuncSetAttribute);
  TK_IMPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor);
  TK_IMPORT(cuLaunchKernel);
  TK_IMPORT(cuMemcpyDtoHAsync);
  TK_IMPORT(cuStreamIsCapturing);
  TK_IMPORT(cuStreamSynchronize);
  std::deque<Device> devices_;
};

}  // namespace tk::cuda
