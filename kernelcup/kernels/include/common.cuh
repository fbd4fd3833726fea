// What every kernel needs. Kernels include no toolkit header, only the ones in this folder: they
// compile in a fraction of a second, and tests/emulator has a CPU model of each.
#pragma once
#include "arch.cuh"

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define DEVICE __device__ __forceinline__
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)

// Declares `uint8_t name[]`, the block's dynamic shared memory.
#define DYNAMIC_SHARED(name) extern __shared__ __align__(128) uint8_t name[]

constexpr uint32_t FULL_WARP = 0xffffffffu;

// A value of 4, 8 or 16 bytes as the registers that an instruction takes.
template <typename T>
union Words {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16, "must be 4, 8 or 16 bytes");
  T value;
  uint32_t word[4];
  uint64_t wide[2];
};

DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

DEVICE uint8_t* shared_pointer(uint32_t address) {
  return static_cast<uint8_t*>(__cvta_shared_to_generic(address));
}

// A pointer that came inside a structure, where the compiler can't tell its kind of memory.
template <typename T>
DEVICE T* global_pointer(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Programmatic dependent launch (PDL). A kernel launched with `pdl` calls this before it touches
// global memory.
DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once all blocks have called this or ended, a next kernel launched with `pdl` may start.
DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
