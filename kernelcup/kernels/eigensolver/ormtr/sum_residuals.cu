// Sums the projections of the residuals that newton_schulz.cu leaves for each tile, and flags the
// matrices where they are large. A CTA takes a row of tiles, a thread for each consumer there.
#include "residuals.cuh"

// `parts` is [batch, down, across]. The arguments from `scales` on are those of `Check`.
extern "C" __global__ void __launch_bounds__(256)
    sum_residuals(const TileResiduals* __restrict__ parts, int down, int across,
                  const float* scales, const float* norms, const float* values, bool* flags,
                  float limit, int n) {
  parts += int64_t{blockIdx.x} * across;
  Residuals sums;
#pragma unroll 4
  for (int tile = 0; tile < across; ++tile)
#pragma unroll
    for (int i = 0; i < PROBES / 8; ++i) {
      const float4 part = parts[tile][i][threadIdx.x];
      float* const sum = sums.at + 4 * i;
      sum[0] += part.x, sum[1] += part.y, sum[2] += part.z, sum[3] += part.w;
    }
  const int vector = blockIdx.x % down * 128 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  sums.judge({scales, norms, values, flags, limit, n}, blockIdx.x / down, vector);
}
