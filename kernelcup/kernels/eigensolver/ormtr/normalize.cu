// Scales vectors whose length is nearly 1 to that length. LAPACK: nrm2 and scal.
//
// The tensor cores truncate their sums, which shortens every vector by about 10⁻⁶: most of what
// QᵀQ − I would hold. Bound by memory. A warp takes a vector, and reads it again from the cache.
#include "warp.cuh"

constexpr int WARPS = 8;

//   vectors  in, out  [count, 4·quads], a vector to a row
extern "C" __global__ void __launch_bounds__(32 * WARPS)
    normalize(float4* vectors, int64_t count, int quads) {
  const int64_t row = int64_t(blockIdx.x) * WARPS + threadIdx.x / 32;
  if (row >= count) return;
  vectors += row * quads;
  double square = 0;
#pragma unroll 4
  for (int i = threadIdx.x % 32; i < quads; i += 32) {
    const float4 x = vectors[i];
    square += (x.x * x.x + x.y * x.y) + (x.z * x.z + x.w * x.w);
  }
  const float growth = (1 - warp_sum(square)) / 2;
#pragma unroll 4
  for (int i = threadIdx.x % 32; i < quads; i += 32) {
    const float4 x = vectors[i];
    vectors[i] = make_float4(fmaf(x.x, growth, x.x), fmaf(x.y, growth, x.y),
                             fmaf(x.z, growth, x.z), fmaf(x.w, growth, x.w));
  }
}
