// Flags the matrices that have an eigenpair whose residual r = Aq − λq seems large. Since A is
// symmetric, Gᵀr = (AG)ᵀq − λ·Gᵀq, and the mean of its squares estimates ‖r‖₂².
//
// Bound by memory. A CTA takes 32 vectors, straight into mma's operands, and its warps share out
// their components. The last matrices go first, since L2 may still hold them.
#include "sketch.cuh"

constexpr int WARPS = 4;

// The grid is batch × strips.
//   vectors   in       [batch, 32·strips, 32·strips], a vector to a row, with finite padding
//   values    in       [batch, n]
//   scales    in       with the next two, as in multiply_probes.cu. NaN marks a matrix to pass
//   over. limit     in       of ‖r‖₂/‖A‖₁ flags     in, out  [batch], cleared
extern "C" __global__ void __launch_bounds__(32 * WARPS, 4)
    flag_residuals(const float4* __restrict__ vectors, const float* __restrict__ values,
                   const float* __restrict__ scales, const ProbeRows* __restrict__ sketches,
                   const float* __restrict__ norms, int n, int strips, int seed, float limit,
                   bool* flags) {
  __shared__ float4 parts[WARPS][2][PROBE_TILES][32];
  const int strip = gridDim.x - 1 - blockIdx.x, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int64_t matrix = strip / strips;
  const int top = strip % strips * 32 + lane / 4;
  vectors += (int64_t(strip) * 32 + lane / 4) * strips * 8 + lane % 4;
  sketches += matrix * strips * 64 + lane;
  float of_sketch[2][PROBE_TILES][4] = {}, of_probes[2][PROBE_TILES][4] = {};
#pragma unroll 1
  for (int block = warp; block < strips; block += WARPS) {
    float4 x[2][4];  // [16 components][vector g + 8i]
#pragma unroll
    for (int i = 0; i < 8; ++i)
      x[i % 2][i / 2] = vectors[i / 2 * 64 * strips + 8 * block + i % 2 * 4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int step = 2 * block + half, inside = n - 16 * step - lane % 4 * 4;
      const ProbeRows sketch = sketches[32 * step], probes = probe_rows(step, seed);
      // G has signs in the padding too.
      const uint32_t kept[2] = {inside > 1   ? ~0u
                                : inside > 0 ? 0xffffu
                                             : 0u,
                                inside > 3   ? ~0u
                                : inside > 2 ? 0xffffu
                                             : 0u};
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        const float4 u = x[half][2 * m], l = x[half][2 * m + 1];
        const uint32_t q[4] = {pack_half2(u.x, u.y) & kept[0], pack_half2(l.x, l.y) & kept[0],
                               pack_half2(u.z, u.w) & kept[1], pack_half2(l.z, l.w) & kept[1]};
        multiply_add(of_sketch[m], q, sketch);
        multiply_add(of_probes[m], q, probes);
      }
    }
  }
  const float scale = scales[matrix];
  float own_values[4], norm = 0.f;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    own_values[i] = top + 8 * i < n ? values[matrix * n + top + 8 * i] * scale : 0.f;
  for (int k = lane; k < strips; k += 32) norm = fmaxf(norm, norms[matrix * strips + k]);
#pragma unroll
  for (int i = 0; i < 2 * PROBE_TILES; ++i) {
    const int m = i / PROBE_TILES, j = i % PROBE_TILES;
    const auto part = [&](int e) {
      return of_sketch[m][j][e] - own_values[2 * m + e / 2] * of_probes[m][j][e];
    };
    parts[warp][m][j][lane] = make_float4(part(0), part(1), part(2), part(3));
  }
  __syncthreads();

  const float allowed = limit * warp_max(norm);
  for (int i = warp; i < 4; i += WARPS) {
    float squares = 0.f;
#pragma unroll
    for (int j = 0; j < PROBE_TILES; ++j) {
      float2 sum = {};
#pragma unroll
      for (int w = 0; w < WARPS; ++w) {
        const float2 part = reinterpret_cast<const float2*>(&parts[w][i / 2][j][lane])[i % 2];
        sum.x += part.x, sum.y += part.y;
      }
      squares += sum.x * sum.x + sum.y * sum.y;
    }
    const bool is_small = warp_sum<4>(squares) <= PROBES * allowed * allowed;
    if (!is_small && top + 8 * i < n && scale == scale && lane % 4 == 0) flags[matrix] = true;
  }
}
