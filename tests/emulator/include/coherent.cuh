#pragma once
#include "common.cuh"

template <typename T>
DEVICE T load_l2(const T* source) {
  return *emu_aligned(source);
}

template <typename T>
DEVICE T load_relaxed(const T* source) {
  emu::poll();
  return load_l2(source);
}

template <typename T>
DEVICE void store_relaxed(T* target, T value) {
  *emu_aligned(target) = value;
  emu::progress();
}

DEVICE void store_generic(uint32_t* target, uint32_t value) { store_relaxed(target, value); }
DEVICE uint32_t poll_shared(const uint32_t* source) { return load_relaxed(source); }
DEVICE uint4 poll_shared(const uint4* source) { return load_relaxed(source); }
DEVICE void post_shared(uint32_t* target, uint32_t value) { store_relaxed(target, value); }
DEVICE uint32_t load_acquire(const uint32_t* source) { return load_relaxed(source); }
DEVICE void store_release(uint32_t* target, uint32_t value) { store_relaxed(target, value); }
DEVICE void red_add(float* target, float value) { atomicAdd(target, value); }
DEVICE void red_add(uint32_t* target, uint32_t value) { atomicAdd(target, value); }
DEVICE void red_add(uint64_t* target, uint64_t value) { atomicAdd(target, value); }
DEVICE void red_add_release(uint32_t* target, uint32_t value) { atomicAdd(target, value); }
DEVICE void fence_gpu() {}
