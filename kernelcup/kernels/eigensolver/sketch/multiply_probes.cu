// Multiplies each scaled symmetric matrix by its probes, and finds its 1-norm. BLAS: symm.
//
// Bound by memory. A warp takes 32 rows, from the lower triangle and its mirror image, straight
// into mma's operands; the second reader of a block finds it in L2.
#include "sketch.cuh"
#include "symmetric.cuh"

constexpr int WARPS = 2;  // Small CTAs spread one matrix widely.

// The grid has a warp for each strip of 32 rows of each matrix.
//   a         in   [batch, n, n], of which the lower triangle is read
//   scales    in   [batch]: they bring A into fp16's range. Null stands for ones.
//   sketches  out  [batch, SKETCH_ROWS, 32·strips] fp16; AG is zero beyond row n
//   norms     out  [batch, strips]: the largest 1-norm of each strip's scaled rows
extern "C" __global__ void __launch_bounds__(32 * WARPS, 8)
    multiply_probes(const float* __restrict__ a, const float* __restrict__ scales,
                    uint2* __restrict__ sketches, float* __restrict__ norms, int batch, int n,
                    int strips, int seed) {
  const int strip = blockIdx.x * WARPS + threadIdx.x / 32, own = strip % strips;
  const int64_t matrix = strip / strips;
  if (matrix >= batch) return;
  const float scale = scales ? scales[matrix] : 1.f;
  float sums[2][PROBE_TILES][4] = {}, magnitudes[4] = {};
  // Strips i and j meet in the same turn, i + j modulo `strips`.
#pragma unroll 1
  for (int turn = 0; turn < strips; ++turn) {
    const int other = turn - own + (turn < own ? strips : 0);
    Block x;
    load_block(x, a + matrix * n * n, n, 32 * own, 32 * other);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const ProbeRows probes = probe_rows(2 * other + half, seed);
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        const SplitRows rows(x[half], m, scale);
        multiply_add(sums[m], rows.low, probes);
        multiply_add(sums[m], rows.high, probes);
      }
#pragma unroll
      for (int i = 0; i < 16; ++i) magnitudes[i / 4] += fabsf(x[half][i / 4][i % 4] * scale);
    }
  }
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const auto row = [&](int i) {
    return sketches + ((matrix * SKETCH_ROWS + i) * strips + own) * 8;
  };
#pragma unroll
  for (int i = 0; i < 2 * PROBE_TILES; ++i) {
    const int j = i / 2, odd = i % 2;
    row(8 * j + 2 * t + odd)[g] = make_uint2(pack_half2(sums[0][j][odd], sums[0][j][2 + odd]),
                                             pack_half2(sums[1][j][odd], sums[1][j][2 + odd]));
    row(PROBES + 8 * j + g)[4 * odd + t] = probe_rows(2 * own + odd, seed).tiles[j];
  }
  float norm = 0.f;
#pragma unroll
  for (const float magnitude : magnitudes) norm = fmaxf(norm, warp_sum<4>(magnitude));
  norm = warp_max(norm);
  if (threadIdx.x % 32 == 0) norms[strip] = norm;
  // With `pdl` this runs beside the kernel before, and must only not end first.
  if (blockIdx.x == gridDim.x - 1) wait_for_previous_kernel();
}
