// Flags the matrices that have an eigenpair whose residual seems large, in a pass over Q.
//
// Bound by memory. A CTA takes 32 vectors, straight into mma's operands, and its warps share out
// their components. The last matrices go first, since L2 may still hold them.
#include "estimate.cuh"

constexpr int WARPS = 4;

// The grid is batch × strips. `vectors` is [batch, 32·strips, 32·strips], a vector to a row, and
// padded with zeros. `sketches` is from multiply_probes.cu. The arguments from `scales` on are
// those of `Check`.
extern "C" __global__ void __launch_bounds__(32 * WARPS, 4)
    flag_residuals(const float4* __restrict__ vectors, const uint2* __restrict__ sketches, int seed,
                   const float* scales, const float* norms, const float* values, bool* flags,
                   float limit, int n) {
  __shared__ float2 parts[WARPS][4][PROBE_TILES][32];
  const Check check{scales, norms, values, flags, limit, n};
  const int strip = gridDim.x - 1 - blockIdx.x, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int strips = check.strips(), matrix = strip / strips, top = strip % strips * 32 + lane / 4;
  vectors += (int64_t(strip) * 32 + lane / 4) * strips * 8 + lane % 4;
  sketches += (int64_t(matrix) * SKETCH_ROWS + lane / 4) * strips * 8 + lane % 4;
  float on_sketch[2][PROBE_TILES][4] = {}, on_probes[2][PROBE_TILES][4] = {};
#pragma unroll 1
  for (int block = warp; block < strips; block += WARPS) {
    float4 x[4][2];  // [vector g + 8i][16 components]
#pragma unroll
    for (int i = 0; i < 8; ++i)
      x[i / 2][i % 2] = vectors[i / 2 * 64 * strips + 8 * block + i % 2 * 4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int step = 2 * block + half;
      ProbeRows sketch;
#pragma unroll
      for (int j = 0; j < PROBE_TILES; ++j) sketch.tiles[j] = sketches[64 * j * strips + 4 * step];
      const ProbeRows probes = probe_rows(step, seed);
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        const float4 u = x[2 * m][half], l = x[2 * m + 1][half];
        const uint32_t q[4] = {pack_half2(u.x, u.y), pack_half2(l.x, l.y), pack_half2(u.z, u.w),
                               pack_half2(l.z, l.w)};
        multiply_add(on_probes[m], q, probes), multiply_add(on_sketch[m], q, sketch);
      }
    }
  }
  const float allowed = check.allowed_squares(matrix);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float value = check.scaled_value(matrix, top + 8 * i);
    const auto part = [&](int j, int e) {
      return on_sketch[i / 2][j][i % 2 * 2 + e] - value * on_probes[i / 2][j][i % 2 * 2 + e];
    };
#pragma unroll
    for (int j = 0; j < PROBE_TILES; ++j)
      parts[warp][i][j][lane] = make_float2(part(j, 0), part(j, 1));
  }
  __syncthreads();
  for (int i = warp; i < 4; i += WARPS) {
    float squares = 0.f;
#pragma unroll
    for (int j = 0; j < PROBE_TILES; ++j) {
      float2 sum = {};
#pragma unroll
      for (const auto& part : parts) sum.x += part[i][j][lane].x, sum.y += part[i][j][lane].y;
      squares += sum.x * sum.x + sum.y * sum.y;
    }
    check.judge(matrix, top + 8 * i, squares, allowed);
  }
}
