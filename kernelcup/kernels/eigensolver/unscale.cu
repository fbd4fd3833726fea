// Undoes the scaling of each matrix's eigenvalues. LAPACK: scal. A CTA takes a matrix.
#include "common.cuh"

constexpr int THREADS = 256;

//   scales         in   [batch]
//   scaled_values  in   [batch, n]
//   values         out  [batch, n]
extern "C" __global__ void __launch_bounds__(THREADS)
    unscale(const float* __restrict__ scales, const float* __restrict__ scaled_values,
            float* __restrict__ values, int n) {
  const int64_t first = int64_t(blockIdx.x) * n;
  const float inverse = 1.f / scales[blockIdx.x];
#pragma unroll 4
  for (int i = threadIdx.x; i < n; i += THREADS)
    values[first + i] = scaled_values[first + i] * inverse;
}
