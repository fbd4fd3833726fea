// Compiled after the entry. An exception must not unwind into Python, so it becomes a message.
#include <kernelcup.h>

extern "C" const char* kernelcup_enter(kernelcup::Call* call, bool on_gpu) {
  static std::string message;
  try {
    custom_kernel(*call);
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  } catch (...) {
    return "custom_kernel threw something other than a std::exception";
  }
  const cudaError_t status = on_gpu ? cudaGetLastError() : cudaSuccess;
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
