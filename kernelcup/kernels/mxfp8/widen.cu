// A as the bf16 tiles that bf16_gemm.cu reads: TILE_M rows by 64 values, in the order of K that
// widen_rows describes. A thread builds one 16-byte chunk in each of four rows, so a warp writes
// whole lines. K is padded with zeros; rows past M may hold anything, since no result needs them.
//
// Given refusals, it runs only where the fold was refused.
#include "tiles.cuh"

#ifndef TILE_M
#define TILE_M 128
#endif

constexpr int THREADS = 256, ROWS = 4;

extern "C" __global__ void __launch_bounds__(THREADS)
    widen_tiles(const uint8_t* a, const uint8_t* a_scale, uint8_t* tiles, int m, int k,
                const int* refusals, int refusal_count) {
  let_next_kernel_start();
  if (refusals && !fold_refused(refusals, refusal_count)) {
    if (blockIdx.x == 0) wait_for_previous_kernel();  // so that the kernels end in order
    return;
  }
  wait_for_previous_kernel();

  const int steps = 2 * ceil_div(k, 128), spans = ceil_div(8 * steps, THREADS);
  const int chunk = threadIdx.x % 8;
  for (int job = blockIdx.x; job < ceil_div(m, ROWS) * spans; job += gridDim.x) {
    const int step = (job % spans * THREADS + threadIdx.x) / 8, first_row = job / spans * ROWS;
    if (step >= steps) continue;

    uint32_t two[ROWS][4], stored[ROWS][2];
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
      const int row = min(first_row + i, m - 1);
      const uint16_t* pairs = reinterpret_cast<const uint16_t*>(a + int64_t(row) * k) + 32 * step;
      const uint8_t* scale = a_scale + scale_row_offset(row, k) + scale_block_offset(2 * step);
#pragma unroll
      for (int t = 0; t < 4; t++) {
        const bool inside = 64 * step + 16 * t < k;
        two[i][t] = inside ? __ldg(pairs + 8 * t + chunk) : 0;
        if (t % 2 == 0) stored[i][t / 2] = inside ? __ldg(scale + t / 2) : 0;
      }
    }
    uint8_t* tile = tiles + (int64_t(first_row / TILE_M) * steps + step) * TILE_M * ROW_BYTES;
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
      Words<uint4> w;
#pragma unroll
      for (int t = 0; t < 4; t++) w.word[t] = widen(two[i][t], 0, scale_factor(stored[i][t / 2]));
      *reinterpret_cast<uint4*>(tile + place_in_tile(first_row % TILE_M + i, chunk)) = w.value;
    }
  }
}
