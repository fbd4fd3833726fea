// Brings a panel of reflectors through shared memory twice: its tiles upwards, and then downwards.
// The whole block calls take(step) for each step in turn, once it is done with the tile before.
#pragma once
#include "split.cuh"
#include "tile_ring.cuh"

constexpr int STREAM_TILES = 4, STREAM_THREADS = 256;

struct Panel {
  int matrix, first, width;  // it has min(width, PANEL) rows

  DEVICE int tiles() const { return (width + TILE - 1) / TILE; }
  DEVICE int tile(int step) const { return step < tiles() ? step : 2 * tiles() - 1 - step; }
};

// fp16 goes through a ring, where the second pass finds the last tiles of the first.
struct HalfStream {
  Panel panel;
  Tile* tiles;
  uint64_t* landed;
  const TensorMap& map;
  Parities parities;

  DEVICE void request(int tile) const {
    if (tile < 0 || tile >= panel.tiles()) return;
    uint64_t* barrier = landed + tile % STREAM_TILES;
    mbarrier_arrive_expect_tx(barrier, TILE_BYTES);
    tma_load(tiles[tile % STREAM_TILES], map,
             {panel.matrix, panel.first, panel.first + tile * TILE}, barrier);
  }

  DEVICE void start() const {
    if (threadIdx.x) return;
    for (int slot = 0; slot < STREAM_TILES; ++slot) mbarrier_init(landed + slot, 1);
    mbarrier_init_fence();
    for (int tile = 0; tile < STREAM_TILES; ++tile) request(tile);
  }

  DEVICE const Tile* take(int step) {
    const int tile = panel.tile(step), slot = tile % STREAM_TILES;
    const bool upwards = step < panel.tiles();
    __syncthreads();
    if (threadIdx.x == 0 && step != 0 && step != panel.tiles())
      request(upwards ? tile - 1 + STREAM_TILES : tile + 1 - STREAM_TILES);
    if (upwards || tile + STREAM_TILES < panel.tiles())
      mbarrier_wait(landed + slot, parities.next(slot));
    return tiles + slot;
  }
};

// fp32 is split on its way in, to a tile of high halves and one of low. The second pass also leaves
// it split in global memory: each 16 values become their high halves and then their low ones.
struct SingleStream {
  static constexpr int ACROSS = TILE / 4, DOWN = STREAM_THREADS / ACROSS;

  Panel panel;
  Tile* tiles;
  float* corner;
  int pitch;
  float4 coming[PANEL / DOWN];

  DEVICE static int row(int i) { return threadIdx.x / ACROSS + i * DOWN; }
  DEVICE static int column() { return threadIdx.x % ACROSS * 4; }

  // This thread's four values in its row i, or null where they lie outside the matrix.
  DEVICE float* piece(int step, int i) const {
    const int start = panel.tile(step) * TILE + column();
    return row(i) < panel.width && start < panel.width ? corner + row(i) * pitch + start : nullptr;
  }

  DEVICE void request(int step) {
#pragma unroll
    for (int i = 0; i < PANEL / DOWN; ++i)
      coming[i] = piece(step, i) ? __ldcg(reinterpret_cast<float4*>(piece(step, i)))
                                 : make_float4(0, 0, 0, 0);
  }

  DEVICE void start() { request(0); }

  DEVICE const Tile* take(int step) {
    Tile* halves = tiles + step % 2 * 2;
    uint2 high[PANEL / DOWN], low[PANEL / DOWN];
#pragma unroll
    for (int i = 0; i < PANEL / DOWN; ++i) {
      split_pair(coming[i].x * SPLIT_SCALE, coming[i].y * SPLIT_SCALE, high[i].x, low[i].x);
      split_pair(coming[i].z * SPLIT_SCALE, coming[i].w * SPLIT_SCALE, high[i].y, low[i].y);
      const int offset = 128 * row(i) + 16 * (column() / 8 ^ row(i) % 8) + column() % 8 * 2;
      *reinterpret_cast<uint2*>(halves[0] + offset) = high[i];
      *reinterpret_cast<uint2*>(halves[1] + offset) = low[i];
    }
    // The fence waits for the accesses before it, so those to global memory come after.
    fence_proxy_async();
    __syncthreads();
    if (step + 1 < 2 * panel.tiles() && step + 1 != panel.tiles()) request(step + 1);
#pragma unroll
    for (int i = 0; i < PANEL / DOWN; ++i) {
      if (step < panel.tiles() || !piece(step, i)) continue;
      uint2* sixteen = reinterpret_cast<uint2*>(piece(step, i) - column() % 16);
      sixteen[column() % 16 / 4] = high[i];
      sixteen[column() % 16 / 4 + 4] = low[i];
    }
    return halves;
  }
};
