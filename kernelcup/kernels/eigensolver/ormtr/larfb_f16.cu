// Applies the block reflectors to fp16 eigenvectors of any length, in place: Y ← Y − (Y·Vᵀ)·U, last
// panel first. LAPACK: ormtr, as one larfb for each panel.
//
// Rows of Y are independent, so a CTA takes a slab of 128 through every panel. One sweep over the
// columns subtracts a panel and accumulates the projection Y·Vᵀ for the next from the fresh tile.
// L2 bandwidth is the limit, so shared memory caches as much of the slab as it can.
//
// The grid is persistent. Two consumer warpgroups multiply, one's rounding hidden behind the
// other's products. In the producer warpgroup, one thread loads V and U and another runs the cache.
#include "registers.cuh"
#include "slab_cache.cuh"

typedef SweepMemory<1> SharedStorage;

DEVICE void larfb(SharedStorage::Cache& cache, SharedStorage::Panels& pipeline, int tiles) {
  Operand<PANEL> weights = {};  // −Y·Vᵀ of the panel that is yet to be subtracted
  Operand<TILE> rows;
  float projection[PANEL / 2] = {};
  Sweep sweep{(tiles - 1) / 2, tiles};
  for (; sweep.panel >= 0; --sweep.panel) {
    int held = -1;
#pragma unroll 1
    for (int step = 0; step < sweep.length(); ++step) {
      const int tile = sweep.tile(step);
      Tile& slot = *cache.await(tile);
      if (sweep.subtracts(tile)) {
        subtract(pipeline, slot, weights, rows, held);
        write_rows(slot, rows);
      } else {
        wgmma_wait<0>();
        if (held >= 0) pipeline.consumer_release(held);
        read_rows(rows, slot);
      }
      held = pipeline.consumer_wait();
      start_projection(projection, rows, pipeline.tiles[held], step > 0);
      cache.release(tile);
    }
    wgmma_wait<0>();
    pipeline.consumer_release(held);
    round_sums(weights, projection, -1);
  }
#pragma unroll 1
  for (int step = 0; step < tiles; ++step) {
    Tile& slot = *cache.await(sweep.tile(step));
    subtract(pipeline, slot, weights, rows, -1);
    write_rows(slot, rows);
    cache.release(sweep.tile(step));
  }
}

// All arrays are [batch, padded, padded] fp16.
//   y     in, out  maps the eigenvectors, in rows
//   v, u  in       map the reflectors, and U from larft.cu
extern "C" __global__ void __launch_bounds__(384, 1)
    larfb_f16(const __grid_constant__ TensorMap y, const __grid_constant__ TensorMap v,
              const __grid_constant__ TensorMap u, int batch, int padded) {
  DYNAMIC_SHARED(memory);
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(align_for_tiles(memory));
  shared.init();
  auto cache = shared.cache();
  auto pipeline = shared.pipeline();
  const int tiles = (padded + TILE - 1) / TILE, slabs = (tiles + 1) / 2;

  if (__shfl_sync(FULL_WARP, threadIdx.x / 32, 0) < CONSUMER_WARPS) {
    raise_registers_to<232>();
    for (int item = blockIdx.x; item < batch * slabs; item += gridDim.x)
      larfb(cache, pipeline, tiles);
  } else {
    lower_registers_to<40>();
    if (copies_for(8))
      for_each_step(batch, tiles, [&](BoxCorner at, Sweep sweep, int tile) {
        if (sweep.subtracts(tile))
          pipeline.load(u, {at.matrix, (sweep.panel + 1) * PANEL, at.column});
        if (sweep.panel >= 0) pipeline.load(v, {at.matrix, sweep.panel * PANEL, at.column});
      });
    if (copies_for(9)) cache.run(y, batch, tiles);
  }
}
