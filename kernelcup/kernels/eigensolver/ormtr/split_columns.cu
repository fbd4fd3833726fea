// Scales columns whose length is nearly 1 to that length, and splits them for product.cu in place.
//
// The tensor cores truncate their sums, so each product shortens a column of apply_blocks.cu's X by
// half an ulp, and the last columns go through n/16 products. A CTA takes COLUMNS columns.
//
//   grid  (n / COLUMNS, batch)
//   x     [batch, n, n]; each 16 floats of a row become their 16 high halves and their 16 low ones
#include "split.cuh"

constexpr int COLUMNS = 32, WARPS = 32, AT_ONCE = 16;

extern "C" __global__ void __launch_bounds__(32 * WARPS) split_columns(float* x, int n) {
  __shared__ double shares[WARPS][COLUMNS];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  x += int64_t(blockIdx.y) * n * n + blockIdx.x * COLUMNS;
  double square = 0;
#pragma unroll AT_ONCE
  for (int row = warp; row < n; row += WARPS) square += x[row * n + lane] * x[row * n + lane];
  shares[warp][lane] = square;
  __syncthreads();
  square = 0;
  for (int i = 0; i < WARPS; ++i) square += shares[i][lane];
  const float growth = (1 - square) / 2;
  const int word = lane / 16 * 16 + lane % 2 * 8 + lane % 16 / 2;
  for (int last = n - 1 - warp; last >= 0; last -= AT_ONCE * WARPS) {
    float values[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i)
      values[i] = last >= i * WARPS ? x[(last - i * WARPS) * n + lane] : 0;
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const float own = fmaf(values[i], growth, values[i]) * SPLIT_SCALE;
      const float other = __shfl_xor_sync(FULL_WARP, own, 1);
      uint32_t high, low;
      split_pair(lane % 2 ? other : own, lane % 2 ? own : other, high, low);
      if (last >= i * WARPS)
        x[(last - i * WARPS) * n + word] = __uint_as_float(lane % 2 ? low : high);
    }
  }
}
