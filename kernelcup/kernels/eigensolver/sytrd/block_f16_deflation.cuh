// block_f16.cu stops once the trailing matrix E is negligible, and takes it for zero. A matrix of
// low numerical rank gets there early.
//
// In any basis ‖E‖₁ ≤ √((n + 1)/2)·‖E‖_F, and no column's 1-norm exceeds ‖A‖₁. So the change to A
// is bounded for every input. E is measured only after a panel of T that was negligible itself:
// until then, a few vectors could bear all of E in their residuals.
#pragma once
#include "block_f16_storage.cuh"
#include "warp.cuh"

constexpr float FINISHED = -1.f;  // in place of the negligible square, for later launches

// A ‖E‖_F² that keeps ‖E‖₁ under `share` of this column's 1-norm.
DEVICE float negligible_square(const float* a, int n, int column, float share) {
  float norm = 0.f;
#pragma unroll 16
  for (int i = threadIdx.x % 32; i < n; i += 32)
    norm += fabsf(a[max(i, column) * n + min(i, column)] * share);
  norm = warp_sum(norm);
  return 2 * norm * norm * approx_rcp(n + 1.f);
}

DEVICE float largest_negligible(const SharedStorage& s) {
  float largest = 0.f;
#pragma unroll
  for (const float square : s.negligible) largest = fmaxf(largest, square);
  return largest;
}

// All warps call this, the matrix warps after writing their `squares`.
DEVICE bool rest_is_negligible(const SharedStorage& s) {
  sync();
  float square = 0.f;
#pragma unroll
  for (const Terms& of_group : s.squares) square += of_group.sum();
  return square <= largest_negligible(s);
}

// The vector warps write zeros for all of a matrix's results from column `first` on.
DEVICE void clear_rest(int first, int padded, int owner, uint16_t* reflectors,
                       float* const (&vectors)[3]) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int k = first + 32 * owner + lane; k < padded; k += 32 * OWNERS)
    for (float* vector : vectors) vector[k] = 0.f;
#pragma unroll 1
  for (int k = first + owner; k < padded; k += OWNERS)
#pragma unroll 1
    for (int column = first_column_read(k) + 8 * lane; column < padded; column += 8 * 32)
      *reinterpret_cast<uint4*>(reflectors + k * padded + column) = make_uint4(0, 0, 0, 0);
}
