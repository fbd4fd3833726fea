// Undoes the scaling of each matrix's eigenvalues, and flags the matrices whose residual fp16 may
// have made too large. A CTA takes a matrix.
//
// The 2-norm of a residual column is a small multiple of ε·‖A‖₂, which grows with the share of
// eigenvalues that are large. Its 1-norm is at most √n times that. The gate is relative to ‖A‖₁, of
// which three columns give a lower bound.
#include "warp.cuh"

constexpr int SAMPLES = 3, WARPS_A_SAMPLE = 4, THREADS = 32 * SAMPLES * WARPS_A_SAMPLE;

//   a              in   [batch, n, n]; read only with `doubtful`
//   scales         in   [batch]
//   scaled_values  in   [batch, n], ascending
//   values         out  [batch, n]
//   doubtful       out  [batch] or null: whether by_largest·max|L| + by_mean·mean(L²)/max|L| may
//                  exceed ‖A‖₁
extern "C" __global__ void __launch_bounds__(THREADS)
    unscale(const float* __restrict__ a, const float* __restrict__ scales,
            const float* __restrict__ scaled_values, float* __restrict__ values, int n,
            float by_largest, float by_mean, bool* doubtful) {
  __shared__ float2 sums[SAMPLES][WARPS_A_SAMPLE];
  const int64_t matrix = blockIdx.x;
  const float scale = scales[matrix], inverse = 1.f / scale;
  scaled_values += matrix * n, values += matrix * n;
  const float largest = fmaxf(-scaled_values[0], scaled_values[n - 1]);
  constexpr int STRIDE = THREADS / SAMPLES;
  const int sample = threadIdx.x / STRIDE, first = threadIdx.x % STRIDE;
  float norm = 0.f, squares = 0.f;
  if (doubtful) {
    const int column = sample * (n - 1) / (SAMPLES - 1);
#pragma unroll 8
    for (int row = first; row < n; row += STRIDE)
      norm += fabsf(a[(matrix * n + max(row, column)) * n + min(row, column)] * scale);
  }
#pragma unroll 4
  for (int i = threadIdx.x; i < n; i += THREADS) {
    squares += scaled_values[i] * scaled_values[i];
    values[i] = scaled_values[i] * inverse;
  }
  if (!doubtful) return;
  const float2 of_warp = make_float2(warp_sum(norm), warp_sum(squares));
  if (first % 32 == 0) sums[sample][first / 32] = of_warp;
  __syncthreads();
  if (threadIdx.x) return;
  norm = largest, squares = 0.f;
  for (const auto& parts : sums) {
    float column = 0.f;
    for (const float2 part : parts) column += part.x, squares += part.y;
    norm = fmaxf(norm, column);
  }
  doubtful[matrix] = by_largest * largest * largest + by_mean * squares / n > norm * largest;
}
