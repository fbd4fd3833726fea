// Hints change no result, but a false assumption is a fault.
#pragma once
#include "common.cuh"

DEVICE void assume_not_negative(int value) {
  if (value < 0) __trap();
}

template <typename T>
DEVICE T opaque(T value) {
  return value;
}

template <typename T>
DEVICE T& pinned(T& shared) {
  return shared;
}

DEVICE int uniform(int value) { return __shfl_sync(FULL_WARP, value, 0); }

DEVICE int warp_index() { return threadIdx.x / 32; }

template <typename T>
DEVICE T kept(T value) {
  return value;
}

DEVICE void schedule_fence() {}
