// Multiplies each scaled symmetric matrix by its probes, and finds its 1-norm. BLAS: symm.
//
// Bound by memory. A warp takes 16 rows, from the lower triangle and its mirror image, straight
// into mma's operands. They are split into two fp16 halves, so that A is not rounded.
#include "sketch.cuh"

// Bit p is the sign of probe p in this row (MurmurHash3's finaliser).
DEVICE uint32_t signs_of(uint32_t row, uint32_t seed) {
  uint32_t x = row * 0x9e3779b9u + seed;
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

// The lowest bits of both words, as two fp16 values of ±1.
DEVICE uint32_t sign_pair(uint32_t first, uint32_t second) {
  return 0x3c003c00u | (first & 1) << 15 | second << 31;
}

// The grid is batch × strips / WARPS.
//   a         in   [batch, n, n], of which the lower triangle is read
//   scales    in   [batch]: they bring A into fp16's range
//   sketches  out  [batch, strips], zero beyond row n
//   norms     out  [batch, strips]: the largest 1-norm of each strip's scaled rows
extern "C" __global__ void __launch_bounds__(32 * WARPS)
    multiply_probes(const float* __restrict__ a, const float* __restrict__ scales,
                    SketchStrip* __restrict__ sketches, float* __restrict__ norms, int n, int strips,
                    int seed) {
  const int64_t strip = int64_t(blockIdx.x) * WARPS + threadIdx.x / 32, matrix = strip / strips;
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, top = strip % strips * 16 + g;
  const float scale = scales[matrix];
  a += matrix * n * n;
  float sums[PROBE_TILES][4] = {}, magnitudes[2] = {};
#pragma unroll 1
  for (int start = 0; start < n; start += 64) {
    float x[4][2][4];  // [16 columns][row g or g + 8][column]
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int row = top + i / 4 % 2 * 8, column = start + i / 8 * 16 + 4 * t + i % 4;
      const int high = max(row, column), low = min(row, column);
      x[i / 8][i / 4 % 2][i % 4] = high < n ? a[high * n + low] : 0.f;
    }
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      uint32_t high[4], low[4], signs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* const pair = x[part][i % 2] + i / 2 * 2;
        const float first = pair[0] * scale, second = pair[1] * scale;
        magnitudes[i % 2] += fabsf(first) + fabsf(second);
        high[i] = pack_half2(first, second);
        const float2 kept = unpack_half2(high[i]);
        low[i] = pack_half2(first - kept.x, second - kept.y);
        signs[i] = signs_of(start + 16 * part + 4 * t + i, seed) >> g;
      }
#pragma unroll
      for (int j = 0; j < PROBE_TILES; ++j) {
        const uint32_t upper = sign_pair(signs[0] >> 8 * j, signs[1] >> 8 * j);
        const uint32_t lower = sign_pair(signs[2] >> 8 * j, signs[3] >> 8 * j);
        mma_f16(sums[j], low, upper, lower);
        mma_f16(sums[j], high, upper, lower);
      }
    }
  }
  auto& columns = sketches[strip].columns;
#pragma unroll
  for (int i = 0; i < 4 * PROBE_TILES; ++i) {
    const int probe = i / 4 * 8 + 2 * t + i % 2, below = i / 2 % 2 * 8;
    const uint16_t sign = sign_pair(signs_of(top + below, seed) >> probe, 0);
    columns[probe][g + below] = float_to_half(sums[i / 4][i % 4]);
    columns[PROBES + probe][g + below] = top + below < n ? sign : 0;
  }
  const float norm = warp_max(fmaxf(warp_sum<4>(magnitudes[0]), warp_sum<4>(magnitudes[1])));
  if (threadIdx.x % 32 == 0) norms[strip] = norm;
}
