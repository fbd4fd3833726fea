// L·Rᵀ for matrices whose entries are at most 1, to fp32's accuracy on the fp16 tensor cores.
//
// A CTA takes PANEL rows of L, which it splits in registers, and SIDES panels of R. Two sides
// spare L2 a quarter of the loads.
#include "hints.cuh"
#include "larfb_f32.cuh"
#include "registers.cuh"

#ifndef SIDES
#define SIDES 2
#endif

struct SharedStorage {
  Tile tiles[MOST_TILES];
  uint64_t full[MOST_TILES], empty[MOST_TILES];
};

static_assert(MOST_TILES % 2 == 0, "the two tiles of L must lie side by side");

// The grid is (⌈n / (SIDES·PANEL)⌉, ⌈n / PANEL⌉, batch). The maps count 16-bit words.
//   left   in   maps fp32 [batch, n, n]
//   right  in   the same, from split_columns.cu
//   out    out  [batch, n, n]
extern "C" __global__ void __launch_bounds__(384, 1)
    product(const __grid_constant__ TensorMap left, const __grid_constant__ TensorMap right,
            float* out, int n) {
  DYNAMIC_SHARED(memory);
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(align_for_tiles(memory));
  TilePipeline<MOST_TILES> pipeline{{shared.full, shared.empty}, shared.tiles};
  pipeline.init();
  mbarrier_init_fence();
  __syncthreads();
  const int matrix = blockIdx.z, top = blockIdx.y * PANEL, first = blockIdx.x * SIDES * PANEL;

  if (warp_index() >= CONSUMER_WARPS) {
    lower_registers_to<24>();
    if (!copies_for(CONSUMER_WARPS)) return;
    for (int k = 0; k < n; k += TILE) {
      for (int part = 0; part < 2; ++part) pipeline.load(left, {matrix, top, 2 * k + part * TILE});
      for (int i = 0; i < 2 * SIDES; ++i)
        pipeline.load(right, {matrix, first + i / 2 * PANEL, 2 * k + i % 2 * TILE});
    }
    return;
  }
  raise_registers_to<240>();
  float sums[SIDES][PANEL / 2] = {};
#pragma unroll 1
  for (int k = 0; k < n; k += TILE) {
    const int stages[2] = {pipeline.consumer_wait(), pipeline.consumer_wait()};
    float values[TILE / 2];
    read_values(values, shared.tiles + stages[0]);
    SplitRows<TILE> rows;
    rows.assign(values, SPLIT_SCALE);
    fence_proxy_async();  // Otherwise the next copy can overtake these reads.
    for (const int stage : stages) pipeline.consumer_release(stage);
#pragma unroll
    for (auto& side : sums) project(pipeline, side, rows);
  }
  out += int64_t(matrix) * n * n;
#pragma unroll
  for (int i = 0; i < SIDES * PANEL / 2; i += 2) {
    const int row = top + threadIdx.x / 32 * 16 + sum_row(i), column = first + sum_column(i);
    const float* pair = &sums[i / (PANEL / 2)][i % (PANEL / 2)];
    if (row < n && column < n)
      *reinterpret_cast<float2*>(out + row * n + column) = {pair[0] * UNSCALE, pair[1] * UNSCALE};
  }
}
