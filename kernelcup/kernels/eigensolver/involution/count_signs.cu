// The eigenvalues of involutions, which are ±1: the trace tells how many of each. With the probes
// G, A·(AG) − G estimates ‖A² − I‖ in the Frobenius norm, and half of that bounds their errors.
//
// Bound by memory. A CTA takes a matrix, and a warp 32 rows at a time, as in multiply_probes.cu.
#include "../sketch/sketch.cuh"
#include "../sketch/symmetric.cuh"

constexpr int WARPS = 16;

//   a         in   [batch, n, n], of which the lower triangle is read
//   sketches  in   as multiply_probes.cu leaves them, with scales of 1
//   values    out  [batch, n], ascending
//   flags     out  [batch]: set where the estimate is not under `limit`
extern "C" __global__ void __launch_bounds__(32 * WARPS)
    count_signs(const float* __restrict__ a, const uint2* __restrict__ sketches, int n, float limit,
                float* __restrict__ values, bool* flags) {
  __shared__ float2 totals[WARPS];
  const int strips = (n + 31) / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int64_t matrix = blockIdx.x;
  a += matrix * n * n;
  const auto row = [&](int i, int strip) {
    return sketches + ((matrix * SKETCH_ROWS + i) * strips + strip) * 8;
  };
  float squares = 0, trace = 0;
  for (int i = threadIdx.x; i < n; i += 32 * WARPS) trace += a[i * n + i];
  for (int own = threadIdx.x / 32; own < strips; own += WARPS) {
    float sums[2][PROBE_TILES][4] = {};
#pragma unroll 1
    for (int turn = 0; turn < strips; ++turn) {
      const int other = turn - own + (turn < own ? strips : 0);
      Block x;
      load_block(x, a, n, 32 * own, 32 * other);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        ProbeRows products;
#pragma unroll
        for (int j = 0; j < PROBE_TILES; ++j)
          products.tiles[j] = row(8 * j + g, other)[4 * half + t];
#pragma unroll
        for (int m = 0; m < 2; ++m) {
          const SplitRows rows(x[half], m, 1.f);
          multiply_add(sums[m], rows.low, products);
          multiply_add(sums[m], rows.high, products);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * PROBE_TILES; ++i) {
      const int j = i / 2, odd = i % 2;
      const uint2 signs = row(PROBES + 8 * j + 2 * t + odd, own)[g];
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const float2 pair = unpack_half2(r < 2 ? signs.x : signs.y);
        const float error = sums[r / 2][j][r % 2 * 2 + odd] - (r % 2 ? pair.y : pair.x);
        if (32 * own + 4 * g + r < n) squares = fmaf(error, error, squares);
      }
    }
  }
  totals[threadIdx.x / 32] = make_float2(warp_sum(squares), warp_sum(trace));
  __syncthreads();
  const float2 total = totals[threadIdx.x % WARPS];
  squares = warp_sum<WARPS>(total.x), trace = warp_sum<WARPS>(total.y);
  for (int i = threadIdx.x; i < n; i += 32 * WARPS)
    values[matrix * n + i] = 2 * i + 1 < n - trace ? -1 : 1;
  if (threadIdx.x == 0 && !(squares <= PROBES * limit * limit)) flags[matrix] = true;
}
