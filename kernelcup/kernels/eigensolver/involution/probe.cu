// Whether most matrices have a last row of length 1, as all rows of an involution do. That row lies
// wholly in the lower triangle. One CTA reads an even sample of the batch, a warp a matrix.
#include "warp.cuh"

constexpr int WARPS = 32;

//   a           in   [batch, n, n]
//   for_host    out  a byte of pinned memory: whether `least_share` of the sample are within
//               `tolerance`
//   for_device  out  the same, for the kernels that follow this one
extern "C" __global__ void __launch_bounds__(32 * WARPS)
    probe(const float* __restrict__ a, int batch, int n, float tolerance, float least_share,
          bool* for_host, bool* for_device) {
  __shared__ float is_unit[WARPS];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, sampled = min(batch, WARPS);
  float square = 0.f;
  if (warp < sampled) {
    const float* const row = a + ((int64_t{warp} * batch / sampled + 1) * n - 1) * n;
#pragma unroll 16
    for (int i = lane; i < n; i += 32) square = fmaf(row[i], row[i], square);
  }
  square = warp_sum(square);
  if (lane == 0) is_unit[warp] = fabsf(sqrtf(square) - 1.f) < tolerance;
  __syncthreads();
  const float count = warp_sum(is_unit[lane]);
  if (threadIdx.x == 0) *for_host = *for_device = count >= least_share * sampled;
}
