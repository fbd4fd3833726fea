// Flags the matrices that have an eigenpair whose residual r = Aq − λq seems large. Since A is
// symmetric, Gᵀr = (AG)ᵀq − λ·Gᵀq, and the mean of its squares estimates ‖r‖₂².
//
// Bound by memory. A warp takes 16 vectors, straight into mma's operands.
#include "sketch.cuh"

// The grid is batch × strips / WARPS.
//   vectors   in       [batch, 16·strips, 16·strips], a vector to a row, with finite padding
//   values    in       [batch, n]
//   scales    in       with the next two, as in multiply_probes.cu. NaN marks a matrix to pass over.
//   limit     in       of ‖r‖₂/‖A‖₁
//   flags     in, out  [batch], cleared
extern "C" __global__ void __launch_bounds__(32 * WARPS)
    flag_residuals(const float4* __restrict__ vectors, const float* __restrict__ values,
                   const float* __restrict__ scales, const SketchStrip* __restrict__ sketches,
                   const float* __restrict__ norms, int n, int strips, float limit, bool* flags) {
  const int64_t strip = int64_t(blockIdx.x) * WARPS + threadIdx.x / 32, matrix = strip / strips;
  const int lane = threadIdx.x % 32, top = strip % strips * 16 + lane / 4;
  const float4* const upper = vectors + (strip * 16 + lane / 4) * strips * 4 + lane % 4;
  const float4* const lower = upper + 8 * strips * 4;
  sketches += matrix * strips;
  float sums[2 * PROBE_TILES][4] = {};
#pragma unroll 1
  for (int start = 0; start < strips; start += 4) {
    float4 x[4][2];
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const int k = min(start + part, strips - 1);
      x[part][0] = upper[4 * k], x[part][1] = lower[4 * k];
    }
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const uint32_t kept = start + part < strips ? ~0u : 0u;
      const auto& [u, l] = x[part];
      const uint32_t q[4] = {pack_half2(u.x, u.y) & kept, pack_half2(l.x, l.y) & kept,
                             pack_half2(u.z, u.w) & kept, pack_half2(l.z, l.w) & kept};
      const uint2* const tiles = (const uint2*)(sketches + min(start + part, strips - 1)) + lane;
#pragma unroll
      for (int j = 0; j < 2 * PROBE_TILES; ++j) {
        const uint2 tile = tiles[32 * j];
        mma_f16(sums[j], q, tile.x, tile.y);
      }
    }
  }
  float norm = 0.f;
  for (int k = lane; k < strips; k += 32) norm = fmaxf(norm, norms[matrix * strips + k]);
  const float scale = scales[matrix], allowed = limit * warp_max(norm);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int vector = top + 8 * half;
    const float value = vector < n ? values[matrix * n + vector] * scale : 0.f;
    float squares = 0.f;
#pragma unroll
    for (int i = 0; i < 2 * PROBE_TILES; ++i) {
      const int j = i / 2, at = 2 * half + i % 2;
      const float residual = sums[j][at] - value * sums[PROBE_TILES + j][at];
      squares += residual * residual;
    }
    const bool is_small = warp_sum<4>(squares) <= PROBES * allowed * allowed;
    if (!is_small && vector < n && scale == scale && lane % 4 == 0) flags[matrix] = true;
  }
}
