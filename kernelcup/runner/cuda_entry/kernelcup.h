// What a .cu entry sees of the judge. The entry defines one function:
//
//   extern "C" void custom_kernel(kernelcup::Call& call);
//
// It queues its work on call.stream, and may throw. The structs are mirrored in __init__.py.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <stdexcept>
#include <string>

namespace kernelcup {

constexpr int MAX_DIMS = 8;

// Valid during one call. Strides count elements, as in torch.
struct Tensor {
  void* address;  // Null where the input is None.
  int64_t ndim;
  int64_t shape[MAX_DIMS];
  int64_t strides[MAX_DIMS];
  char dtype[32];  // torch's name for it, such as "bfloat16".
  int64_t handle;

  template <typename T>
  T* data() const {
    return static_cast<T*>(address);
  }

  int64_t numel() const {
    int64_t count = 1;
    for (int i = 0; i < ndim; ++i) count *= shape[i];
    return count;
  }

  bool is(const char* name) const { return std::strcmp(dtype, name) == 0; }
};

struct Input {
  enum Kind : int64_t { TENSOR, INTEGER, REAL } kind;
  Tensor tensor;
  int64_t integer;
  double real;
};

class Call {
 public:
  cudaStream_t stream;
  int64_t input_count;

  // The problem's input, with its tuples flattened. A bool is an integer.
  const Tensor& tensor(int index) const { return input(index, Input::TENSOR, "a tensor").tensor; }
  int64_t integer(int index) const { return input(index, Input::INTEGER, "an integer").integer; }
  double real(int index) const { return input(index, Input::REAL, "a float").real; }

  // A contiguous tensor from torch's allocator, for an output or for scratch.
  Tensor empty(const char* dtype, std::initializer_list<int64_t> shape) {
    Tensor made;
    if (!allocate_(dtype, shape.begin(), shape.size(), &made)) throw std::bad_alloc();
    return made;
  }

  // Returns an input or a tensor from empty(). Several make a tuple, in the order of the calls.
  void output(const Tensor& tensor) { output_(tensor.handle); }

 private:
  const Input& input(int index, Input::Kind kind, const char* noun) const {
    if (index < 0 || index >= input_count || inputs_[index].kind != kind)
      throw std::invalid_argument("input " + std::to_string(index) + " is not " + noun);
    return inputs_[index];
  }

  const Input* inputs_;
  bool (*allocate_)(const char* dtype, const int64_t* shape, int64_t ndim, Tensor* made);
  void (*output_)(int64_t handle);
};

}  // namespace kernelcup

extern "C" void custom_kernel(kernelcup::Call& call);
