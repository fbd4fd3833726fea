// Reductions over a whole warp, or over each aligned group of WIDTH lanes. All 32 lanes call them,
// and every lane of a group gets the same bits.
#pragma once
#include "approximate.cuh"
#include "common.cuh"

template <int WIDTH = 32, typename T>
DEVICE T warp_sum(T value) {
#pragma unroll
  for (int step = WIDTH / 2; step > 0; step /= 2) value += __shfl_xor_sync(FULL_WARP, value, step);
  return value;
}

// Like fmaxf, this drops NaN.
template <int WIDTH = 32, typename T>
DEVICE T warp_max(T value) {
#pragma unroll
  for (int step = WIDTH / 2; step > 0; step /= 2)
    value = max(value, __shfl_xor_sync(FULL_WARP, value, step));
  return value;
}

template <int WIDTH = 32, typename T>
DEVICE T warp_min(T value) {
#pragma unroll
  for (int step = WIDTH / 2; step > 0; step /= 2)
    value = min(value, __shfl_xor_sync(FULL_WARP, value, step));
  return value;
}
