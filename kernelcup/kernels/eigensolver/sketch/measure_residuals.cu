// Measures ‖Aq − λq‖₁/‖A‖₁ for every eigenpair of some matrices.
//
// A CTA takes 64 vectors, which pass through shared memory in fp16, and a warp takes 32 rows of A
// at a time. Rounding Q adds about 3e-4 in quadrature to the residual's 2-norm.
#include "mma.cuh"
#include "symmetric.cuh"
#include "warp.cuh"

constexpr int WARPS = 8, TILES = 8, VECTORS = 8 * TILES;

// The grid is count × slabs, where a slab has 64 vectors.
//   a        in   [batch, n, n], of which the lower triangle is read
//   vectors  in   with the next three, as in flag_residuals.cu
//   chosen   in   [count]: the matrices to measure
//   worst    out  [count, slabs]: the largest ratio, and infinite in place of NaN
extern "C" __global__ void __launch_bounds__(32 * WARPS)
    measure_residuals(const float* __restrict__ a, const float4* __restrict__ vectors,
                      const float* __restrict__ values, const float* __restrict__ scales,
                      const float* __restrict__ norms, const int* __restrict__ chosen, int n,
                      int strips, float* worst) {
  __shared__ uint4 staged[2][TILES][32];
  __shared__ float totals[WARPS][VECTORS];
  const int slabs = (strips + 1) / 2, first = blockIdx.x % slabs * VECTORS;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  const int64_t matrix = chosen[blockIdx.x / slabs];
  const float scale = scales[matrix];
  a += matrix * n * n, vectors += matrix * 256 * strips * strips, values += matrix * n;
  // The last vector stands in for those beyond it.
  const auto components = [&](int vector, int start) {
    return vectors[min(first + vector, n - 1) * 8 * strips + start / 4];
  };
  totals[warp][lane] = totals[warp][32 + lane] = 0.f;
  int stage = 0;
#pragma unroll 1
  for (int round = 0; round < strips; round += WARPS) {
    const int top = 32 * min(round + warp, strips - 1);
    float sums[2][TILES][4] = {};
    Block next;
    float4 q[2];
    const auto load = [&](int left) {
      load_block(next, a, n, top, left);
#pragma unroll
      for (int half = 0; half < 2; ++half)
        q[half] = components(8 * warp + g, left + 16 * half + 4 * t);
    };
    load(0);
#pragma unroll 1
    for (int block = 0; block < strips; ++block, stage ^= 1) {
      staged[stage][warp][lane] =
          make_uint4(pack_half2(q[0].x, q[0].y), pack_half2(q[0].z, q[0].w),
                     pack_half2(q[1].x, q[1].y), pack_half2(q[1].z, q[1].w));
      const SplitRows rows[2][2] = {{{next[0], 0, scale}, {next[0], 1, scale}},
                                    {{next[1], 0, scale}, {next[1], 1, scale}}};
      if (block + 1 < strips) load(32 * block + 32);
      __syncthreads();
      Words<uint4> right[TILES];
#pragma unroll
      for (int j = 0; j < TILES; ++j) right[j].value = staged[stage][j][lane];
#pragma unroll
      for (int i = 0; i < 8 * TILES; ++i) {
        const int half = i / (4 * TILES), m = i / TILES % 2, j = i % TILES;
        const auto& left = i / (2 * TILES) % 2 ? rows[half][m].high : rows[half][m].low;
        mma_f16(sums[m][j], left, right[j].word[2 * half], right[j].word[2 * half + 1]);
      }
    }
    // The same rounded Q on both sides, so that its error is weighed by A − λ, not by A.
#pragma unroll
    for (int i = 0; i < 2 * TILES; ++i) {
      const int j = i / 2, vector = 8 * j + 2 * t + i % 2;
      const float value = values[min(first + vector, n - 1)] * scale;
      const float4 x = components(vector, top + 4 * g);
      const float2 pairs[2] = {unpack_half2(pack_half2(x.x, x.y)),
                               unpack_half2(pack_half2(x.z, x.w))};
      float sum = 0.f;
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const float component = r % 2 ? pairs[r / 2].y : pairs[r / 2].x;
        if (32 * (round + warp) + 4 * g + r < n)
          sum += fabsf(sums[r / 2][j][r % 2 * 2 + i % 2] - value * component);
      }
#pragma unroll
      for (int step = 4; step < 32; step *= 2) sum += __shfl_xor_sync(FULL_WARP, sum, step);
      if (g == 0) totals[warp][vector] += sum;
    }
  }
  __syncthreads();
  if (warp) return;
  float residual = 0.f, norm = 0.f;
  for (int vector = lane; vector < VECTORS; vector += 32) {
    float total = 0.f;
    for (const auto& of_warp : totals) total += of_warp[vector];
    residual = fmaxf(residual, total == total ? total : INFINITY);
  }
  for (int k = lane; k < strips; k += 32) norm = fmaxf(norm, norms[matrix * strips + k]);
  residual = warp_max(residual), norm = warp_max(norm);
  const float ratio = residual ? residual / norm : 0.f;
  if (lane == 0) worst[blockIdx.x] = ratio == ratio ? ratio : INFINITY;
}
