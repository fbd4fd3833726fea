// Brings each matrix's eigenvalues back to its own scale, and says whether fp16 may have cost it
// too much: a block a matrix.
//
// Rounding errors are weighed by the spectrum, so the 2-norm of a residual column is a small
// multiple of ε·‖A‖₂, the larger the more of the eigenvalues are large. Its 1-norm is at most √n
// times that. The gate is relative to ‖A‖₁, of which three columns give a lower bound.
#include "warp.cuh"

constexpr int SAMPLES = 3, THREADS = 32 * SAMPLES;

// A matrix is doubtful if by_largest·max|L| + by_mean·mean(L²)/max|L| may exceed ‖A‖₁.
extern "C" __global__ void __launch_bounds__(THREADS)
    unscale(const float* __restrict__ a, const float* __restrict__ scales, float* values,
            int values_stride, int n, float by_largest, float by_mean, bool* doubtful) {
  __shared__ float2 sums[SAMPLES];
  const int64_t matrix = blockIdx.x;
  const float scale = scales[matrix], inverse = 1.f / scale;
  values += matrix * values_stride;
  const float largest = fmaxf(-values[0], values[n - 1]);
  float norm = 0.f, squares = 0.f;
  if (doubtful) {
    const int column = threadIdx.x / 32 * (n - 1) / (SAMPLES - 1);
#pragma unroll 16
    for (int row = threadIdx.x % 32; row < n; row += 32)
      norm += fabsf(a[(matrix * n + max(row, column)) * n + min(row, column)] * scale);
  }
  __syncthreads();  // everyone has read the ends
#pragma unroll 4
  for (int i = threadIdx.x; i < n; i += THREADS) {
    squares += values[i] * values[i];
    values[i] *= inverse;
  }
  if (!doubtful) return;
  const float2 of_warp = make_float2(warp_sum(norm), warp_sum(squares));
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = of_warp;
  __syncthreads();
  if (threadIdx.x) return;
  norm = largest, squares = 0.f;
  for (const float2 sum : sums) norm = fmaxf(norm, sum.x), squares += sum.y;
  doubtful[matrix] = by_largest * largest * largest + by_mean * squares / n > norm * largest;
}
