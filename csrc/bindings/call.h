// One call from torch: its device and dtype, its memory and threads, and the checks of its tensors.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "../engine/backend.h"
#include "../engine/limits.h"

namespace tk::bindings {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Tensors = std::vector<Tensor>;
using Sizes = std::vector<int64_t>;

// The back end for CPU or CUDA tensors. The CUDA extension installs its own when it is loaded.
Backend* backend_for(bool cuda);
void install_backend(bool cuda, Backend* backend);

class Call final : public Host {
 public:
  // The device and dtype are those of `like`, which must be float32 or float64.
  explicit Call(const Tensor& like);
  // A call on the CPU.
  explicit Call(ScalarType type);

  const Context& context() const { return context_; }

  Tensor empty(const Sizes& sizes) const { return empty(sizes, scalar_type_); }
  Tensor empty(const Sizes& sizes, ScalarType type) const;

  // These check the tensor's device, dtype and size. What they copy lives as long as the call.
  // `input` and `output` give the memory of `count` contiguous numbers.
  const void* input(const char* name, const Tensor& tensor, Index count) {
    return input(name, tensor, count, scalar_type_);
  }
  const void* input(const char* name, const Tensor& tensor, Index count, ScalarType type);
  void* output(const char* name, const Tensor& tensor, Index count) const {
    return output(name, tensor, count, scalar_type_);
  }
  void* output(const char* name, const Tensor& tensor, Index count, ScalarType type) const;
  // A tensor that broadcasts to [steps, samples, items].
  View view(const char* name, const Tensor& tensor, Index steps, Index samples, Index items) const {
    return view(name, tensor, steps, samples, items, scalar_type_);
  }
  View view(const char* name, const Tensor& tensor, Index steps, Index samples, Index items,
            ScalarType type) const;
  // A tensor [..., items] of `samples` rows.
  View rows(const char* name, const Tensor& tensor, Index samples, Index items) {
    return rows(name, tensor, samples, items, scalar_type_);
  }
  View rows(const char* name, const Tensor& tensor, Index samples, Index items, ScalarType type);

  Buffer allocate(Index bytes) override;
  int threads() const override;
  void parallel(int count, const std::function<void(int)>& body) override;
  bool interrupted() override;

 private:
  void check(const char* name, const Tensor& tensor, ScalarType type) const;

  const ScalarType scalar_type_;
  const bool cuda_;
  const Context context_;
  Tensors copies_;
  const std::thread::id caller_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point next_poll_{};
  std::atomic<bool> interrupted_{false};
};

// The memory of a tensor that the call has just made.
inline View fresh_view(const Tensor& tensor, Index samples, Index items) {
  return {tensor.mutable_data_ptr(), samples * items, items, 1};
}

// The activations that a multilinear layer with weights of these shapes keeps for each sample.
Index layer_kept_rows(const std::vector<Sizes>& weights, int64_t modes, int64_t slots);

// Runs Python's signal handlers. If one raises, the exception is raised again when the op returns.
bool python_wants_to_stop();

// Python sees it as torch.OutOfMemoryError, which the stable ABI has no way to pass on.
[[noreturn]] void throw_out_of_memory(const std::string& message);

}  // namespace tk::bindings

// Registers the same implementations for CPU and CUDA tensors.
#define TK_IMPLEMENT_OPS(implement)                                          \
  STABLE_TORCH_LIBRARY_IMPL(tuckerops, CPU, library) { implement(library); } \
  STABLE_TORCH_LIBRARY_IMPL(tuckerops, CUDA, library) { implement(library); }
