// Brings a panel of reflectors through a circular buffer in shared memory twice, 64 columns a step:
// upwards, and then downwards, starting among those that are still there.
//
// 64 columns fill PARTS tiles: one in fp16, two in fp32. The first pass splits fp32 in place, here
// and in global memory: each 16 values become their high halves and then their low ones.
#pragma once
#include "split.cuh"
#include "tile_pipeline.cuh"

#ifndef STREAM_SLOTS
#define STREAM_SLOTS 4
#endif

template <int PARTS>
struct PanelStream {
  const TensorMap& map;  // counts 16-bit words
  int matrix, first, count;
  Tile (*slots)[PARTS];
  uint64_t* landed;
  PhaseBits parities;

  DEVICE int tile_of(int step) const { return step < count ? step : 2 * count - 1 - step; }

  DEVICE BoxCorner corner(int tile, int part) const {
    return {matrix, first, (first + tile * TILE) * PARTS + part * TILE};
  }

  DEVICE void request(int tile) const {
    if (tile < 0 || tile >= count) return;
    const int slot = tile % STREAM_SLOTS;
    if (PARTS == 2) tma_store_wait_read();
    tma_begin_loads(landed + slot, PARTS * TILE_BYTES);
    for (int part = 0; part < PARTS; ++part)
      tma_load(slots[slot][part], map, corner(tile, part), landed + slot);
    tma_end_loads(landed + slot);
  }

  DEVICE void start() const {
    if (!copies_for(0)) return;
    for (int slot = 0; slot < STREAM_SLOTS && threadIdx.x == 0; ++slot)
      mbarrier_init(landed + slot, COPY_LANES);
    mbarrier_init_fence();
    for (int tile = 0; tile < STREAM_SLOTS; ++tile) request(tile);
  }

  // Each of 256 threads takes 16 values of one row.
  DEVICE static void split_in_place(Tile& tile) {
    const int row = threadIdx.x % PANEL, start = threadIdx.x / PANEL * 4;
    const auto chunk = [&](int i) { return tile + 128 * row + 16 * ((start + i) ^ row % 8); };
    uint32_t halves[16];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float4 v = *reinterpret_cast<float4*>(chunk(i));
      split_pair(v.x * SPLIT_SCALE, v.y * SPLIT_SCALE, halves[2 * i], halves[8 + 2 * i]);
      split_pair(v.z * SPLIT_SCALE, v.w * SPLIT_SCALE, halves[2 * i + 1], halves[9 + 2 * i]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      *reinterpret_cast<uint4*>(chunk(i)) =
          make_uint4(halves[4 * i], halves[4 * i + 1], halves[4 * i + 2], halves[4 * i + 3]);
  }

  // The whole CTA calls this for each step in turn, once it is done with the step before.
  DEVICE const Tile* next(int step) {
    const int tile = tile_of(step), slot = tile % STREAM_SLOTS;
    const bool upwards = step < count;
    __syncthreads();
    if (copies_for(0) && step > 0) {
      if (step != count)
        request(upwards ? tile - 1 + STREAM_SLOTS : tile + 1 - STREAM_SLOTS);
      else if (PARTS == 2 && count > STREAM_SLOTS)
        tma_store_wait();  // we will read them back
    }
    if (upwards || tile + STREAM_SLOTS < count) mbarrier_wait(landed + slot, parities.next(slot));
    if (PARTS == 2 && upwards) {
#pragma unroll
      for (int part = 0; part < PARTS; ++part) split_in_place(slots[slot][part]);
      fence_proxy_async();
      __syncthreads();
      for (int part = 0; part < PARTS && copies_for(0); ++part)
        tma_store(map, corner(tile, part), slots[slot][part]);
    }
    return slots[slot];
  }
};
