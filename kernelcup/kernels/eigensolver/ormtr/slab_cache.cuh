// A slab of eigenvectors that is too long for shared memory, and the order in which it is swept.
//
// Tile t is cached in slot t mod SLOTS, and the sweeps go up and down in turn, so each starts among
// the tiles that the last one left behind. A producer runs the cache, ahead of the consumers.
#pragma once
#include "tile_pipeline.cuh"

// The pass over the columns that projects on `panel` and subtracts the one after it. The last has
// panel −1.
struct Sweep {
  int panel, tiles;

  DEVICE int first() const { return max(2 * panel, 0); }
  DEVICE int length() const { return tiles - first(); }
  DEVICE int tile(int step) const { return panel & 1 ? first() + step : tiles - 1 - step; }
  DEVICE bool subtracts(int tile) const { return tile >= 2 * panel + 2; }
};

// Calls visit(corner, sweep, tile) for every step of this CTA, in order.
template <typename Visit>
DEVICE void for_each_step(int batch, int tiles, Visit visit) {
  const int slabs = (tiles + 1) / 2;
  for (int item = blockIdx.x; item < batch * slabs; item += gridDim.x)
    for (Sweep sweep{slabs - 1, tiles}; sweep.panel >= -1; --sweep.panel)
#pragma unroll 1
      for (int step = 0; step < sweep.length(); ++step) {
        const int tile = sweep.tile(step);
        visit(BoxCorner{item / slabs, item % slabs * PANEL, tile * TILE}, sweep, tile);
      }
}

// 64 columns fill PARTS tiles: one in fp16, two in fp32. The tensor map counts 16-bit words.
template <int SLOTS, int PARTS>
struct SlabCache {
  Tile (*slots)[PARTS];
  uint64_t *ready, *done;  // a phase for each visit to the slot
  BoxCorner* cached;
  PhaseBits parities;

  DEVICE void init() const {
    if (threadIdx.x >= SLOTS) return;
    mbarrier_init(ready + threadIdx.x, COPY_LANES);
    mbarrier_init(done + threadIdx.x, CONSUMER_WARPS);
    cached[threadIdx.x].matrix = -1;
  }

  // A consumer's visit to a tile starts here, and ends with `release`.
  DEVICE Tile* await(int tile) {
    mbarrier_wait(ready + tile % SLOTS, parities.next(tile % SLOTS));
    return slots[tile % SLOTS];
  }

  DEVICE void release(int tile) const {
    fence_proxy_async();
    warp_arrive(done + tile % SLOTS);
  }

  DEVICE static BoxCorner part_of(BoxCorner at, int part) {
    return {at.matrix, at.row, at.column * PARTS + part * TILE};
  }

  DEVICE void evict(const TensorMap& y, int slot) const {
    for (int part = 0; part < PARTS && cached[slot].matrix >= 0; ++part)
      tma_store(y, part_of(cached[slot], part), slots[slot][part]);
  }

  DEVICE void run(const TensorMap& y, int batch, int tiles) {
    for_each_step(batch, tiles, [&](BoxCorner wanted, Sweep, int tile) {
      const int slot = tile % SLOTS;
      const BoxCorner old = cached[slot];
      mbarrier_wait(done + slot, parities.next(slot) ^ 1);
      if (old.matrix == wanted.matrix && old.row == wanted.row && old.column == wanted.column)
        return mbarrier_arrive(ready + slot);
      evict(y, slot);
      tma_store_wait<PARTS>();  // The wanted tile may be in any of the earlier stores.
      tma_store_wait_read();
      tma_begin_loads(ready + slot, PARTS * TILE_BYTES);
      cached[slot] = wanted;
      for (int part = 0; part < PARTS; ++part)
        tma_load(slots[slot][part], y, part_of(wanted, part), ready + slot);
      tma_end_loads(ready + slot);
    });
    for (int slot = 0; slot < SLOTS; ++slot) {
      mbarrier_wait(done + slot, parities.next(slot) ^ 1);
      evict(y, slot);
    }
    tma_store_wait();
  }
};

// All of a larfb CTA's shared memory: a pipeline for V and U, and a cache in the rest.
template <int PARTS>
struct SweepMemory {
  static constexpr int STAGES = MOST_TILES > 10 ? 6 : MOST_TILES > 6 ? 4 : 2 + PARTS;
  static constexpr int SLOTS = (MOST_TILES - STAGES) / PARTS;
  typedef SlabCache<SLOTS, PARTS> Cache;
  typedef TilePipeline<STAGES> Panels;

  Tile slots[SLOTS][PARTS], stages[STAGES];
  uint64_t full[STAGES], empty[STAGES], ready[SLOTS], done[SLOTS];
  BoxCorner cached[SLOTS];

  DEVICE Cache cache() { return {slots, ready, done, cached}; }
  DEVICE Panels pipeline() { return {{full, empty}, stages}; }

  DEVICE void init() {
#ifdef SHARED_BYTES
    static_assert(sizeof(*this) + TILE_ALIGNMENT <= SHARED_BYTES, "the launcher gives too little");
#endif
    cache().init();
    pipeline().init();
    mbarrier_init_fence();
    __syncthreads();
  }
};
