// What NVRTC provides without any header: qualifiers, vector types, warp intrinsics and atomics.
#pragma once
#include "machine.h"

#define __CUDA_ARCH__ 900
#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __builtin_assume(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ thread_local

static const uint3 &blockIdx = emu::here.block_index, &blockDim = emu::here.block_dim,
                   &gridDim = emu::here.grid_dim;
#define threadIdx (emu::here.thread->index)
constexpr int warpSize = 32;
typedef unsigned long size_t;

#define VECTORS(name, T)                                                       \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                           \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                   \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float) VECTORS(double, double) VECTORS(int, int) VECTORS(uint, unsigned)
VECTORS(short, short) VECTORS(ushort, unsigned short) VECTORS(char, signed char)
VECTORS(uchar, unsigned char) VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long)
#undef VECTORS
struct float3 { float x, y, z; };
inline float3 make_float3(float x, float y, float z) { return {x, y, z}; }

#include "arithmetic.h"

extern "C" int printf(const char*, ...);
extern "C" void *memcpy(void*, const void*, size_t) noexcept, *memset(void*, int, size_t) noexcept;
#define assert(condition) ((condition) ? void() : emu::fail("assertion failed: %s", #condition))
inline void __trap() { emu::fail("trap"); }
inline long long clock64() { return __builtin_ia32_rdtsc(); }
inline long clock() { return clock64(); }
inline void __nanosleep(unsigned) { emu::poll(); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline size_t __cvta_generic_to_shared(const void* pointer) { return emu::shared_offset(pointer); }

#define LOAD(name) template <typename T> T name(const T* source) { return *source; }
#define STORE(name) template <typename T> void name(T* target, T value) { *target = value; }
LOAD(__ldg) LOAD(__ldcg) LOAD(__ldca) LOAD(__ldcs) LOAD(__ldlu)
STORE(__stcg) STORE(__stcs) STORE(__stwb) STORE(__stwt)
#undef LOAD
#undef STORE

inline void __syncthreads() { emu::barrier(0, 0, true); }
inline int __syncthreads_count(int vote) { return emu::barrier(0, 0, true, vote); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { emu::meet(mask, emu::sync_warp); }

namespace emu {

template <typename T>
struct Identity { using type = T; };
template <typename T>
using Same = typename Identity<T>::type;

template <typename Result, typename T>
Result exchange(unsigned mask, Collective operation, T value, unsigned extra, int extra_at) {
  static_assert(sizeof(T) <= 8);
  Thread& self = *here.thread;
  self.in[0] = self.in[1] = 0;
  __builtin_memcpy(self.in, &value, sizeof(T));
  self.in[extra_at] = extra;
  meet(mask, operation);
  Result result;
  __builtin_memcpy(&result, self.out, sizeof(Result));
  return result;
}

}  // namespace emu

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  const int first = emu::here.thread->lane & -width;
  return emu::exchange<T>(mask, emu::shuffle, value, first + (source & (width - 1)), 2);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int lane = emu::here.thread->lane, source = lane ^ (flip & 31);
  return __shfl_sync(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned step, int width = 32) {
  const int lane = emu::here.thread->lane, source = lane + (step & 31);
  return __shfl_sync(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned step, int width = 32) {
  const int lane = emu::here.thread->lane, source = lane - (step & 31);
  return __shfl_sync(mask, value, source >= (lane & -width) ? source : lane);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return emu::exchange<unsigned>(mask, emu::ballot, unsigned(vote != 0), 0, 2);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <typename T>
unsigned __match_any_sync(unsigned mask, T value) {
  return emu::exchange<unsigned>(mask, emu::match_any, value, 0, 2);
}

#define REDUCE(name, T, how)                                         \
  inline T __reduce_##name##_sync(unsigned mask, T value) {          \
    return emu::exchange<T>(mask, emu::reduce, value, emu::how, 1); \
  }
REDUCE(add, int, SUM) REDUCE(min, int, MIN_SIGNED) REDUCE(max, int, MAX_SIGNED)
REDUCE(add, unsigned, SUM) REDUCE(min, unsigned, MIN_UNSIGNED) REDUCE(max, unsigned, MAX_UNSIGNED)
REDUCE(and, unsigned, AND) REDUCE(or, unsigned, OR) REDUCE(xor, unsigned, XOR)
#undef REDUCE

#define ATOMIC(name, update)                       \
  template <typename T>                            \
  T atomic##name(T* target, emu::Same<T> value) { \
    const T old = *target;                         \
    *target = update;                              \
    emu::progress();                               \
    return old;                                    \
  }
ATOMIC(Add, old + value) ATOMIC(Sub, old - value) ATOMIC(Exch, value)
ATOMIC(Min, old < value ? old : value) ATOMIC(Max, old > value ? old : value)
ATOMIC(And, old & value) ATOMIC(Or, old | value) ATOMIC(Xor, old ^ value)
ATOMIC(Inc, old >= value ? 0 : old + 1)
#undef ATOMIC

template <typename T>
T atomicCAS(T* target, emu::Same<T> expected, emu::Same<T> value) {
  if (*target != expected) emu::poll();
  return *target == expected ? atomicExch(target, value) : *target;
}

// How the emulator finds and calls the kernel.
namespace emu {

template <typename T>
T from_slot(const unsigned long& slot) {
  if constexpr (sizeof(T) > 8) return *reinterpret_cast<T*>(slot);
  alignas(T) char bytes[sizeof(T)];
  __builtin_memcpy(bytes, &slot, sizeof(T));
  return *reinterpret_cast<T*>(bytes);
}

template <size_t... I>
struct Indices {};

template <typename... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), const unsigned long* slots, Indices<I...>) {
  kernel(from_slot<Parameters>(slots[I])...);
}

template <typename... Parameters>
void call(void (*kernel)(Parameters...), const unsigned long* slots) {
  call(kernel, slots, Indices<__integer_pack(sizeof...(Parameters))...>{});
}

template <typename T>
constexpr char KIND = sizeof(T) == 8 ? 'q' : sizeof(T) == 4 ? 'i' : sizeof(T) == 128 ? 's' : '?';
template <typename T>
constexpr char KIND<T*> = 'P';
template <>
constexpr char KIND<float> = 'f';
template <>
constexpr char KIND<double> = 'd';

template <typename... Parameters>
const char* signature(void (*)(Parameters...)) {
  static const char kinds[] = {KIND<Parameters>..., 0};
  return kinds;
}

}  // namespace emu

#define EXPORTED extern "C" __attribute__((externally_visible))
#define EXPORT_KERNEL(name)                                                             \
  EXPORTED void emulated_entry(const unsigned long* slots) { emu::call(name, slots); } \
  EXPORTED const char* emulated_signature() { return emu::signature(name); }           \
  EXPORTED char* emulated_anchor() {                                                    \
    thread_local char anchor;                                                           \
    return &anchor;                                                                     \
  }
