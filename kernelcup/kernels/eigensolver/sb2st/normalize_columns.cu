// Scales columns whose length is nearly 1 to that length.
//
// The tensor cores truncate their sums, so each product shortens a column of apply_blocks.cu's X by
// half an ulp, and the last columns go through n/16 products. A CTA takes COLUMNS columns.
//
//   grid  (n / COLUMNS, batch)
//   x     [batch, n, n]
#include "common.cuh"

constexpr int COLUMNS = 32, WARPS = 32;

extern "C" __global__ void __launch_bounds__(32 * WARPS) normalize_columns(float* x, int n) {
  __shared__ double shares[WARPS][COLUMNS];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  x += int64_t(blockIdx.y) * n * n + blockIdx.x * COLUMNS + lane;
  double square = 0;
#pragma unroll 16
  for (int row = warp; row < n; row += WARPS) square += x[row * n] * x[row * n];
  shares[warp][lane] = square;
  __syncthreads();
  square = 0;
  for (int i = 0; i < WARPS; ++i) square += shares[i][lane];
  const float growth = (1 - square) / 2;
#pragma unroll 16
  for (int row = n - 1 - warp; row >= 0; row -= WARPS) x[row * n] += x[row * n] * growth;
}
