#pragma once
#include "common.cuh"

DEVICE void mma_f64(double (&d)[4], double a0, double a1, double b) {
  const int lane = threadIdx.x % 32;
  for (int k = 0; k < 4; ++k) {
    const double left[2] = {__shfl_sync(FULL_WARP, a0, lane / 4 * 4 + k),
                            __shfl_sync(FULL_WARP, a1, lane / 4 * 4 + k)};
    const double right[2] = {__shfl_sync(FULL_WARP, b, lane % 4 * 8 + k),
                             __shfl_sync(FULL_WARP, b, lane % 4 * 8 + 4 + k)};
    for (int i = 0; i < 4; ++i) d[i] = fma(left[i / 2], right[i % 2], d[i]);
  }
}
