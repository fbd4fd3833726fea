// The largest magnitude in each matrix's lower triangle. LAPACK: lansy with norm 'M'.
//
// Bound by memory. A warp takes every (8·gridDim.y)th row, four at a time to keep loads in flight.
#include "common.cuh"

constexpr int WARPS = 8, ROWS_AT_ONCE = 4;

// The grid is (batch, any). Floats are compared as bits, so that NaN wins over all else.
//   a           in       [batch, n, n]
//   magnitudes  in, out  [batch], zeroed
extern "C" __global__ void __launch_bounds__(32 * WARPS)
    max_abs(const uint32_t* __restrict__ a, uint32_t* magnitudes, int n) {
  const int lane = threadIdx.x % 32, stride = WARPS * gridDim.y;
  a += static_cast<int64_t>(blockIdx.x) * n * n;
  uint32_t largest = 0;
  for (int top = blockIdx.y * WARPS + threadIdx.x / 32; top < n; top += ROWS_AT_ONCE * stride) {
    const int width = min(n, top + (ROWS_AT_ONCE - 1) * stride + 1);
#pragma unroll 4
    for (int column = lane; column < width; column += 32) {
#pragma unroll
      for (int i = 0; i < ROWS_AT_ONCE; ++i) {
        const int row = top + i * stride;
        const uint32_t bits = row < n && column <= row ? a[row * n + column] : 0;
        largest = max(largest, bits & 0x7fffffffu);
      }
    }
  }
  largest = __reduce_max_sync(FULL_WARP, largest);
  if (lane == 0) atomicMax(magnitudes + blockIdx.x, largest);
}
