// As `warp_sum`, in half its time and to within two ulps of the terms: a tensor-core product with a
// matrix of ones sums over four lanes, and a second one finishes.
#pragma once
#include "mma.cuh"

// The leading bits, which tf32 holds (Veltkamp's splitting). x is under 2¹¹⁴.
DEVICE float leading_tf32(float x) { return fmaf(-8192.f, x, fmaf(8192.f, x, x)); }

DEVICE float quick_sum(float value) {
  constexpr uint32_t ONE = 0x3f800000, ONES[] = {ONE, ONE, ONE, ONE};
#pragma unroll
  for (int round = 0; round < 2; ++round) {
    const float high = leading_tf32(value);
    float sums[4] = {};
    mma_tf32(sums, ONES, __float_as_uint(high), __float_as_uint(value - high));
    value = round ? sums[0] : sums[0] + sums[1];
  }
  return value;
}
