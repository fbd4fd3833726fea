// Global memory as other blocks of the same launch see it. T is any type of 4, 8 or 16 bytes.
// An access of up to 8 bytes is indivisible, so a flag can travel with its data. One of 16 bytes is
// promised to be so only in each half.
#pragma once
#include "common.cuh"

// Fit for polling. Orders nothing else.
template <typename T>
DEVICE T load_relaxed(const T* source) {
  Words<T> w;
  if constexpr (sizeof(T) == 4)
    asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(w.word[0]) : "l"(source) : "memory");
  else if constexpr (sizeof(T) == 8)
    asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(w.wide[0]) : "l"(source) : "memory");
  else
    asm volatile("ld.relaxed.gpu.global.v2.b64 {%0, %1}, [%2];"
                 : "=l"(w.wide[0]), "=l"(w.wide[1])
                 : "l"(source)
                 : "memory");
  return w.value;
}

// Bypasses L1: for data that a flag has already announced.
template <typename T>
DEVICE T load_l2(const T* source) {
  Words<T> w;
  if constexpr (sizeof(T) == 4)
    asm volatile("ld.global.cg.b32 %0, [%1];" : "=r"(w.word[0]) : "l"(source) : "memory");
  else if constexpr (sizeof(T) == 8)
    asm volatile("ld.global.cg.b64 %0, [%1];" : "=l"(w.wide[0]) : "l"(source) : "memory");
  else
    asm volatile("ld.global.cg.v2.b64 {%0, %1}, [%2];"
                 : "=l"(w.wide[0]), "=l"(w.wide[1])
                 : "l"(source)
                 : "memory");
  return w.value;
}

template <typename T>
DEVICE void store_relaxed(T* target, T value) {
  const Words<T> w{value};
  if constexpr (sizeof(T) == 4)
    asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(target), "r"(w.word[0]) : "memory");
  else if constexpr (sizeof(T) == 8)
    asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(target), "l"(w.wide[0]) : "memory");
  else
    asm volatile("st.relaxed.gpu.global.v2.b64 [%0], {%1, %2};"
                 :
                 : "l"(target), "l"(w.wide[0]), "l"(w.wide[1])
                 : "memory");
}

// As store_relaxed, for a word in global memory or in any block's shared memory.
DEVICE void store_generic(uint32_t* target, uint32_t value) {
  asm volatile("st.relaxed.gpu.b32 [%0], %1;" ::"l"(target), "r"(value) : "memory");
}

// The same for the block's own shared memory. Each word is indivisible.
DEVICE uint32_t poll_shared(const uint32_t* source) {
  return *static_cast<const volatile uint32_t*>(source);
}

DEVICE uint4 poll_shared(const uint4* source) {
  uint4 w;
  asm volatile("ld.volatile.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(w.x), "=r"(w.y), "=r"(w.z), "=r"(w.w)
               : "r"(shared_address(source))
               : "memory");
  return w;
}

DEVICE void post_shared(uint32_t* target, uint32_t value) {
  *static_cast<volatile uint32_t*>(target) = value;
}

DEVICE uint32_t load_acquire(const uint32_t* source) {
  uint32_t value;
  asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(source) : "memory");
  return value;
}

DEVICE void store_release(uint32_t* target, uint32_t value) {
  asm volatile("st.release.gpu.global.b32 [%0], %1;" ::"l"(target), "r"(value) : "memory");
}

// Atomic additions that do not wait for the old value.
DEVICE void red_add(float* target, float value) {
  asm volatile("red.relaxed.gpu.global.add.f32 [%0], %1;" ::"l"(target), "f"(value) : "memory");
}

DEVICE void red_add(uint32_t* target, uint32_t value) {
  asm volatile("red.relaxed.gpu.global.add.u32 [%0], %1;" ::"l"(target), "r"(value) : "memory");
}

DEVICE void red_add(uint64_t* target, uint64_t value) {
  asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(target), "l"(value) : "memory");
}

DEVICE void red_add_release(uint32_t* target, uint32_t value) {
  asm volatile("red.release.gpu.global.add.u32 [%0], %1;" ::"l"(target), "r"(value) : "memory");
}

// Lighter than __threadfence(), which is sequentially consistent.
DEVICE void fence_gpu() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
