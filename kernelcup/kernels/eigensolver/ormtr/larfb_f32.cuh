// A block reflector's two products with a tile of fp32 vectors.
//
// Every operand is the sum of two fp16 halves, so a product is three on the tensor cores. Those
// truncate their sums, so each tile's product starts from zero, small terms first, and is added to
// the rest in plain fp32. larft.cu has already split V and U.
#pragma once
#include "split.cuh"
#include "tile_pipeline.cuh"

constexpr float UNSCALE = 1 / (SPLIT_SCALE * SPLIT_SCALE);

// A warp's 16 rows, times SPLIT_SCALE.
template <int COLUMNS>
struct SplitRows {
  Operand<COLUMNS> high, low;

  DEVICE void assign(const float (&values)[COLUMNS / 2], float scale) {
#pragma unroll
    for (int i = 0; i < COLUMNS / 4; ++i)
      split_pair(values[2 * i] * scale, values[2 * i + 1] * scale, high[i / 4][i % 4],
                 low[i / 4][i % 4]);
  }
};

// Where accumulators i and i + 1 lie in a slot, whose two swizzled tiles hold 32 columns each.
DEVICE float2& pair_in(Tile* slot, int i) {
  const int lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane / 4 + i / 2 % 2 * 8;
  const int chunk = (i / 4 % 4 * 2 + lane / 2 % 2) ^ lane / 4;
  return *reinterpret_cast<float2*>(slot[i / 16] + 128 * row + 16 * chunk + lane % 2 * 8);
}

DEVICE void read_values(float (&y)[TILE / 2], Tile* slot) {
#pragma unroll
  for (int i = 0; i < TILE / 2; i += 2) {
    const float2 pair = pair_in(slot, i);
    y[i] = pair.x, y[i + 1] = pair.y;
  }
}

// y += weights · U, whose halves are the pipeline's next two tiles. `read_y` runs meanwhile.
template <int STAGES, typename Read>
DEVICE void subtract(TilePipeline<STAGES>& pipeline, float (&y)[TILE / 2],
                     const SplitRows<PANEL>& weights, Read read_y) {
  float sums[TILE / 2] = {};
  const int high = pipeline.consumer_wait(), low = pipeline.consumer_wait();
  pin_registers(sums);
  start_update(sums, weights.high, pipeline.tiles[low]);
  start_update(sums, weights.low, pipeline.tiles[high]);
  start_update(sums, weights.high, pipeline.tiles[high]);
  read_y();
  wgmma_wait();
  pipeline.consumer_release(high);
  pipeline.consumer_release(low);
  pin_registers(sums);
#pragma unroll
  for (int i = 0; i < TILE / 2; ++i) y[i] += sums[i] * UNSCALE;
}

// projection += rows · Vᵀ. The pipeline's next two tiles hold V, split.
template <int STAGES>
DEVICE void project(TilePipeline<STAGES>& pipeline, float (&projection)[PANEL / 2],
                    const SplitRows<TILE>& rows) {
  const int stages[2] = {pipeline.consumer_wait(), pipeline.consumer_wait()};
#pragma unroll
  for (int part = 0; part < 2; ++part) {  // 64 reflectors at a time, for want of registers
    float sums[32] = {};
    pin_registers(sums);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < 12; ++i) {
      const int term = i / 4, k = i % 4;
      wgmma_f16<false>(sums, term == 1 ? rows.low[k] : rows.high[k],
                       halves_descriptor(pipeline.tiles[stages[k / 2]], part, k % 2, term == 0));
    }
    wgmma_commit();
    wgmma_wait();
    pin_registers(sums);
#pragma unroll
    for (int i = 0; i < 32; ++i) projection[32 * part + i] += sums[i];
  }
  pipeline.consumer_release(stages[0]);
  pipeline.consumer_release(stages[1]);
}

template <int STAGES>
DEVICE void project(TilePipeline<STAGES>& pipeline, float (&projection)[PANEL / 2],
                    const float (&y)[TILE / 2]) {
  SplitRows<TILE> rows;
  rows.assign(y, SPLIT_SCALE);
  project(pipeline, projection, rows);
}
