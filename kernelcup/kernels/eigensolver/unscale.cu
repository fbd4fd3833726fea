// Brings each matrix's eigenvalues back to its own scale, and says whether fp16 may have cost it
// too much: a block a matrix.
//
// Rounding leaves residual columns whose 2-norm is a small multiple of ε·‖A‖₂, and whose 1-norm is
// at most √n times that. The gate is relative to ‖A‖₁, of which three columns give a lower bound.
#include "warp.cuh"

constexpr int SAMPLES = 3;

extern "C" __global__ void __launch_bounds__(32 * SAMPLES)
    unscale(const float* __restrict__ a, const float* __restrict__ scales, float* values,
            int values_stride, int n, float safe_ratio, bool* doubtful) {
  __shared__ float norms[SAMPLES];
  const int64_t matrix = blockIdx.x;
  const float scale = scales[matrix];
  values += matrix * values_stride;
  if (doubtful) {
    const int column = threadIdx.x / 32 * (n - 1) / (SAMPLES - 1);
    float sum = 0.f;
#pragma unroll 16
    for (int row = threadIdx.x % 32; row < n; row += 32)
      sum += fabsf(a[(matrix * n + max(row, column)) * n + min(row, column)] * scale);
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) norms[threadIdx.x / 32] = sum;
    const float spectral = fmaxf(-values[0], values[n - 1]);
    __syncthreads();
    if (threadIdx.x == 0)
      doubtful[matrix] = spectral > safe_ratio * fmaxf(fmaxf(norms[0], norms[1]), fmaxf(norms[2], spectral));
  }
  const float inverse = 1.f / scale;
#pragma unroll 4
  for (int i = threadIdx.x; i < n; i += 32 * SAMPLES) values[i] *= inverse;
}
