// As `warp_sum`, in half its time and without queueing behind shared memory: a tensor-core product
// with a matrix of ones sums over four lanes, and a second one finishes.
#pragma once
#include "mma.cuh"

// The leading bits, which tf32 holds (Veltkamp's splitting). x is under 2¹¹⁴.
DEVICE float leading_tf32(float x) { return fmaf(-8192.f, x, fmaf(8192.f, x, x)); }

// Each term goes in as two tf32 parts, of which the first is cut off or, if ROUNDS, rounded. Then
// the sum is right to within two ulps of the terms.
template <bool ROUNDS = false>
DEVICE float tensor_sum(float value) {
  constexpr uint32_t ONE = 0x3f800000, ONES[] = {ONE, ONE, ONE, ONE};
#pragma unroll
  for (int round = 0; round < 2; ++round) {
    const uint32_t high =
        ROUNDS ? __float_as_uint(leading_tf32(value)) : __float_as_uint(value) & 0xffffe000u;
    float sums[4] = {};
    mma_tf32(sums, ONES, high, __float_as_uint(value - __uint_as_float(high)));
    value = round ? sums[0] : sums[0] + sums[1];
  }
  return value;
}
