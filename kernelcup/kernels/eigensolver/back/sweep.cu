// Applies the folded panels to fp16 eigenvectors of any length, in place (sm_90a):
// Y ← Y − (Y·Vᵀ)·U, last panel first.
//
// Rows of Y are independent, so a block takes a slab of 128 through every panel. One sweep over the
// columns subtracts a panel and gathers Y·Vᵀ for the next from the fresh tile. L2 bandwidth is the
// limit, so shared memory caches as much of the slab as it can.
//
// The grid is persistent. Two warpgroups multiply, one's rounding hidden behind the other's
// products; in a third, one thread feeds V and U through a ring and another runs the cache.
#include "registers.cuh"
#include "slab_cache.cuh"

typedef SweepMemory<1> Shared;

DEVICE void reflect(Shared::Cache& cache, Shared::Panels& ring, int tiles) {
  Operand<PANEL> weights = {};  // −Y·Vᵀ of the panel that is yet to be subtracted
  Operand<TILE> rows;
  float gathered[PANEL / 2] = {};
  Sweep sweep{(tiles - 1) / 2, tiles};
  for (; sweep.panel >= 0; --sweep.panel) {
    int held = -1;
#pragma unroll 1
    for (int step = 0; step < sweep.length(); ++step) {
      const int tile = sweep.tile(step);
      Tile& slot = *cache.await(tile);
      if (sweep.subtracts(tile)) {
        subtract(ring, slot, weights, rows, held);
        write_rows(slot, rows);
      } else {
        wgmma_wait<0>();
        if (held >= 0) ring.release(held);
        read_rows(rows, slot);
      }
      held = ring.take();
      start_gather(gathered, rows, ring.tiles[held], step > 0);
      cache.hand_back(tile);
    }
    wgmma_wait<0>();
    ring.release(held);
    round_sums(weights, gathered, -1);
  }
#pragma unroll 1
  for (int step = 0; step < tiles; ++step) {
    Tile& slot = *cache.await(sweep.tile(step));
    subtract(ring, slot, weights, rows, -1);
    write_rows(slot, rows);
    cache.hand_back(sweep.tile(step));
  }
}

// y, v and u map the eigenvectors, the reflectors and the folded panels.
extern "C" __global__ void __launch_bounds__(384, 1)
    sweep(const __grid_constant__ TensorMap y, const __grid_constant__ TensorMap v,
          const __grid_constant__ TensorMap u, int batch, int padded) {
  DYNAMIC_SHARED(memory);
  Shared& shared = *reinterpret_cast<Shared*>(align_for_tiles(memory));
  shared.init();
  auto cache = shared.cache();
  auto ring = shared.ring();
  const int tiles = (padded + TILE - 1) / TILE, slabs = (tiles + 1) / 2;

  if (__shfl_sync(FULL_WARP, threadIdx.x / 32, 0) < CONSUMER_WARPS) {
    raise_registers_to<232>();
    for (int item = blockIdx.x; item < batch * slabs; item += gridDim.x)
      reflect(cache, ring, tiles);
  } else {
    lower_registers_to<40>();
    if (threadIdx.x == 256)
      for_each_step(batch, tiles, [&](BoxCorner at, Sweep sweep, int tile) {
        if (sweep.subtracts(tile)) ring.load(u, {at.matrix, (sweep.panel + 1) * PANEL, at.column});
        if (sweep.panel >= 0) ring.load(v, {at.matrix, sweep.panel * PANEL, at.column});
      });
    if (threadIdx.x == 288) cache.run(y, batch, tiles);
  }
}
