#include "driver.h"

#include <memory>

namespace tk::cuda {

void Driver::check(CUresult result, const char* doing) const {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  cuGetErrorString(result, &reason);
  throw std::runtime_error(std::string("CUDA error while tuckerops was ") + doing + ": " +
                           (reason ? reason : "code " + std::to_string(result)));
}

Driver::Driver(const std::string& path) : library(path) {
  constexpr const char* kDoing = "finding the devices";
  check(cuInit(0), kDoing);
  int count = 0;
  check(cuDeviceGetCount(&count), kDoing);
  for (int index = 0; index < count; ++index) {
    Device& device = devices_.emplace_back();
    check(cuDeviceGet(&device.handle, index), kDoing);
    const auto attribute = [&](CUdevice_attribute which) {
      int value = 0;
      check(cuDeviceGetAttribute(&value, which, device.handle), kDoing);
      return value;
    };
    device.limits = {10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                     attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                     attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                     attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)};
  }
}

Driver::Queue::Queue(Driver& driver, int device, void* stream)
    : driver_(driver), device_(device), stream_(static_cast<CUstream>(stream)) {
  constexpr const char* kDoing = "selecting the device";
  Device& chosen = driver.devices_.at(device);
  std::call_once(chosen.retained, [&] {
    driver.check(driver.cuDevicePrimaryCtxRetain(&chosen.context, chosen.handle), kDoing);
  });
  CUcontext current = nullptr;
  driver.check(driver.cuCtxGetCurrent(&current), kDoing);
  if (current == chosen.context) return;
  driver.check(driver.cuCtxPushCurrent(chosen.context), kDoing);
  pushed_ = true;
}

Driver::Queue::~Queue() {
  CUcontext popped = nullptr;
  if (pushed_) driver_.cuCtxPopCurrent(&popped);
}

Function Driver::Queue::load(const std::string& image, const char* name, Geometry geometry) const {
  constexpr const char* kDoing = "loading a kernel";
  // Loading allocates, which a graph capture in progress would forbid. The graph does not need it
  // repeated, because a module is never unloaded.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver_.check(driver_.cuThreadExchangeStreamCaptureMode(&mode), kDoing);
  const std::unique_ptr<CUstreamCaptureMode, decltype(cuThreadExchangeStreamCaptureMode)> restore(
      &mode, driver_.cuThreadExchangeStreamCaptureMode);

  CUmodule module = nullptr;
  Function function;
  driver_.check(driver_.cuModuleLoadData(&module, image.data()), kDoing);
  driver_.check(driver_.cuModuleGetFunction(&function.handle, module, name), kDoing);
  constexpr int kSharedWithoutAsking = 48 << 10;
  if (geometry.shared_bytes > kSharedWithoutAsking)
    driver_.check(
        driver_.cuFuncSetAttribute(function.handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   geometry.shared_bytes),
        kDoing);
  int blocks = 0;
  driver_.check(driver_.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &blocks, function.handle, geometry.threads, geometry.shared_bytes),
                kDoing);
  function.resident_blocks = Index{blocks} * driver_.limits(device_).processors;
  return function;
}

void Driver::Queue::launch(const Function& function, Index blocks, Geometry geometry,
                           void** parameters) const {
  if (blocks >> 31) throw std::invalid_argument("a CUDA launch takes fewer than 2^31 blocks");
  if (blocks == 0) return;
  driver_.check(
      driver_.cuLaunchKernel(function.handle, static_cast<unsigned>(blocks), 1, 1, geometry.threads,
                             1, 1, geometry.shared_bytes, stream_, parameters, nullptr),
      "launching a kernel");
}

bool Driver::Queue::capturing() const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver_.check(driver_.cuStreamIsCapturing(stream_, &status), "looking for a graph capture");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void Driver::Queue::wait() const {
  driver_.check(driver_.cuStreamSynchronize(stream_), "waiting for a kernel");
}

void Driver::Queue::read(void* to, const void* from, Index bytes) const {
  driver_.check(driver_.cuMemcpyDtoHAsync(to, reinterpret_cast<CUdeviceptr>(from), bytes, stream_),
                "reading a kernel's results");
  wait();
}

}  // namespace tk::cuda
