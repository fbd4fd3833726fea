// This folder holds the CPU model of each kernel header that contains PTX.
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

#define DEVICE inline
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define DYNAMIC_SHARED(name) uint8_t* const name = emu::here.dynamic_shared

constexpr uint32_t FULL_WARP = 0xffffffffu;

template <typename T>
union Words {
  T value;
  uint32_t word[4];
  uint64_t wide[2];
};

DEVICE uint32_t shared_address(const void* pointer) { return emu::shared_offset(pointer); }

DEVICE uint8_t* shared_pointer(uint32_t address) {
  return emu::here.dynamic_shared + (address - shared_address(emu::here.dynamic_shared));
}

template <typename T>
DEVICE T* global_pointer(T* pointer) {
  return static_cast<T*>(emu::working_copy(pointer));
}

DEVICE void wait_for_previous_kernel() {}
DEVICE void let_next_kernel_start() {}

// PTX wants an access aligned to its whole size, whatever the type's own alignment.
template <typename T>
DEVICE T* emu_aligned(T* pointer) {
  if (reinterpret_cast<size_t>(pointer) % sizeof(T))
    emu::fail("misaligned access of %zu bytes", sizeof(T));
  return pointer;
}
