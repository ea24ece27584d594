#include "call.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <torch/csrc/stable/ops.h>

#include <new>

#include "../cpu/backend.h"

namespace tk::bindings {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};
constexpr std::align_val_t kAlignment{64};

std::atomic<Backend*> installed[2];

Dtype dtype_of(ScalarType type) {
  require(type == ScalarType::Float || type == ScalarType::Double,
          "the fused kernels take float32 or float64 tensors");
  return type == ScalarType::Float ? Dtype::kFloat32 : Dtype::kFloat64;
}

Backend& required_backend(bool cuda) {
  Backend* backend = backend_for(cuda);
  require(backend, "the CUDA extension is not loaded; call this op through tuckerops.ops");
  return *backend;
}

int32_t shim_dtype(ScalarType type) {
  switch (type) {
    case ScalarType::Float:
      return aoti_torch_dtype_float32();
    case ScalarType::Double:
      return aoti_torch_dtype_float64();
    case ScalarType::BFloat16:
      return aoti_torch_dtype_bfloat16();
    case ScalarType::Int:
      return aoti_torch_dtype_int32();
    case ScalarType::Long:
      return aoti_torch_dtype_int64();
    default:
      return aoti_torch_dtype_uint8();
  }
}

// The first write to fresh memory takes a fault for each page, which can cost more than the
// arithmetic that fills it.
void* prefer_huge_pages(void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t start = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t first = (start + kHugePage - 1) & -kHugePage, last = (start + bytes) & -kHugePage;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
  return memory;
}

// Looked up at run time, so that one binary serves the CPU and the CUDA builds of torch.
void* current_stream(int device) {
  using Getter = AOTITorchError (*)(int32_t, void**);
  static const auto getter = [] {
    void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<Getter>(library ? dlsym(library, "aoti_torch_get_current_cuda_stream")
                                            : nullptr);
  }();
  void* stream = nullptr;
  require(getter && getter(device, &stream) == 0, "could not get torch's current CUDA stream");
  return stream;
}

}  // namespace

Backend* backend_for(bool cuda) {
  Backend* backend = installed[cuda];
  return backend || cuda ? backend : &cpu::backend();
}

void install_backend(bool cuda, Backend* backend) { installed[cuda] = backend; }

Call::Call(const Tensor& like)
    : scalar_type_(like.scalar_type()),
      cuda_(!like.is_cpu()),
      context_{required_backend(cuda_), *this, dtype_of(scalar_type_)} {
  if (!cuda_) return;
  device = like.get_device_index();
  stream = current_stream(device);
}

Call::Call(ScalarType type)
    : scalar_type_(type), cuda_(false), context_{required_backend(false), *this, dtype_of(type)} {}

Tensor Call::empty(const Sizes& sizes, ScalarType type) const {
  Sizes strides(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * greater<int64_t>(sizes[axis], 1);
  const int32_t device_type = cuda_ ? aoti_torch_device_type_cuda() : aoti_torch_device_type_cpu();
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(static_cast<int64_t>(sizes.size()), sizes.data(), strides.data(),
                               shim_dtype(type), device_type, device, &handle) != 0)
    throw_out_of_memory(cuda_ ? "CUDA out of memory in a tuckerops op"
                              : "out of memory in a tuckerops op");
  const Tensor tensor(handle);
  if (!cuda_) prefer_huge_pages(tensor.mutable_data_ptr(), tensor.numel() * tensor.element_size());
  return tensor;
}

void Call::check(const char* name, const Tensor& tensor, ScalarType type) const {
  require(tensor.defined(), name, " is missing");
  require(cuda_ ? tensor.is_cuda() && tensor.get_device_index() == device : tensor.is_cpu(), name,
          " is on another device than the other tensors");
  require(tensor.scalar_type() == type, name, " has the wrong dtype");
}

const void* Call::input(const char* name, const Tensor& tensor, Index count, ScalarType type) {
  check(name, tensor, type);
  require(tensor.numel() == count, name, " must have ", count, " elements, got ", tensor.numel());
  if (tensor.is_contiguous()) return tensor.const_data_ptr();
  return copies_.emplace_back(torch::stable::contiguous(tensor)).const_data_ptr();
}

void* Call::output(const char* name, const Tensor& tensor, Index count, ScalarType type) const {
  check(name, tensor, type);
  require(tensor.numel() == count && tensor.is_contiguous(), name, " must have ", count,
          " contiguous elements");
  return tensor.mutable_data_ptr();
}

View Call::view(const char* name, const Tensor& tensor, Index steps, Index samples, Index items,
                ScalarType type) const {
  check(name, tensor, type);
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  const Index wanted[] = {items, samples, steps};
  Index found[] = {0, 0, 0};
  for (size_t back = 0; back < sizes.size(); ++back) {
    const size_t axis = sizes.size() - 1 - back;
    require(back < 3 && (sizes[axis] == wanted[back] || sizes[axis] == 1), name,
            " must broadcast to [", steps, ", ", samples, ", ", items, "]");
    found[back] = sizes[axis] == wanted[back] ? strides[axis] : 0;
  }
  return {const_cast<void*>(tensor.const_data_ptr()), found[2], found[1],
          items == 1 ? 1 : found[0]};
}

View Call::rows(const char* name, const Tensor& tensor, Index samples, Index items,
                ScalarType type) {
  require(tensor.dim() > 0 && tensor.size(tensor.dim() - 1) == items &&
              tensor.numel() == samples * items,
          name, " must have ", samples, " rows of ", items, " features");
  if (tensor.dim() <= 2) return view(name, tensor, 1, samples, items, type);
  return {const_cast<void*>(input(name, tensor, samples * items, type)), 0, items, 1};
}

Buffer Call::allocate(Index bytes) {
  if (!cuda_)
    return {prefer_huge_pages(::operator new(bytes, kAlignment), bytes),
            [](void* memory) { ::operator delete(memory, kAlignment); }};
  const auto tensor = std::make_shared<Tensor>(empty({bytes}, ScalarType::Byte));
  return {tensor, tensor->mutable_data_ptr()};
}

int Call::threads() const { return static_cast<int>(torch::stable::get_num_threads()); }

void Call::parallel(int count, const std::function<void(int)>& body) {
  // An exception would lose its message on the way through torch's C interface.
  std::vector<std::exception_ptr> errors(count);
  torch::stable::parallel_for(0, count, 1, [&](int64_t first, int64_t last) {
    try {
      for (int64_t i = first; i < last; ++i) body(static_cast<int>(i));
    } catch (...) {
      errors[first] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors)
    if (error) std::rethrow_exception(error);
}

bool Call::interrupted() {
  if (interrupted_ || std::this_thread::get_id() != caller_) return interrupted_;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_poll_) return false;
  const bool started = next_poll_ != decltype(next_poll_){};
  next_poll_ = now + kPollInterval;
  return interrupted_ = started && python_wants_to_stop();
}

}  // namespace tk::bindings
