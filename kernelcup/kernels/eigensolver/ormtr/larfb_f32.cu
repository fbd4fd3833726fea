// Applies the block reflectors to fp32 eigenvectors, in place: Y ← Y − (Y·Vᵀ)·U, last panel first.
// LAPACK: ormtr, as one larfb for each panel. The work is laid out as in larfb_f16.cu.
#include "larfb_f32.cuh"
#include "registers.cuh"
#include "slab_cache.cuh"

typedef SweepMemory<2> SharedStorage;

DEVICE void larfb(SharedStorage::Cache& cache, SharedStorage::Panels& pipeline, int tiles) {
  SplitRows<PANEL> weights = {};  // −Y·Vᵀ of the panel that is yet to be subtracted
  for (Sweep sweep{(tiles - 1) / 2, tiles}; sweep.panel >= -1; --sweep.panel) {
    float projection[PANEL / 2] = {};
#pragma unroll 1
    for (int step = 0; step < sweep.length(); ++step) {
      const int tile = sweep.tile(step);
      float y[TILE / 2];
      Tile* slot = cache.await(tile);
      if (sweep.subtracts(tile)) {
        subtract(pipeline, y, weights, [&] { read_values(y, slot); });
#pragma unroll
        for (int i = 0; i < TILE / 2; i += 2) pair_in(slot, i) = make_float2(y[i], y[i + 1]);
      } else {
        read_values(y, slot);
      }
      cache.release(tile);
      if (sweep.panel >= 0) project(pipeline, projection, y);
    }
    weights.assign(projection, -1 / SPLIT_SCALE);
  }
}

// The maps count 16-bit words.
//   y  in, out  maps the fp32 eigenvectors, in rows, as [batch, padded, 2·padded]
//   v  in       maps the split reflectors likewise
//   u  in       maps the halves of U from larft.cu, as [2·batch, padded, padded]
extern "C" __global__ void __launch_bounds__(384, 1)
    larfb_f32(const __grid_constant__ TensorMap y, const __grid_constant__ TensorMap v,
              const __grid_constant__ TensorMap u, int batch, int padded) {
  DYNAMIC_SHARED(memory);
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(align_for_tiles(memory));
  shared.init();
  auto cache = shared.cache();
  auto pipeline = shared.pipeline();
  const int tiles = (padded + TILE - 1) / TILE, slabs = (tiles + 1) / 2;

  if (__shfl_sync(FULL_WARP, threadIdx.x / 32, 0) < CONSUMER_WARPS) {
    raise_registers_to<240>();
    for (int item = blockIdx.x; item < batch * slabs; item += gridDim.x)
      larfb(cache, pipeline, tiles);
  } else {
    lower_registers_to<24>();
    if (copies_for(8))
      for_each_step(batch, tiles, [&](BoxCorner at, Sweep sweep, int tile) {
        for (int half = 0; half < 2 && sweep.subtracts(tile); ++half)
          pipeline.load(u, {2 * at.matrix + half, (sweep.panel + 1) * PANEL, at.column});
        for (int part = 0; part < 2 && sweep.panel >= 0; ++part)
          pipeline.load(v, {at.matrix, sweep.panel * PANEL, 2 * at.column + part * TILE});
      });
    if (copies_for(9)) cache.run(y, batch, tiles);
  }
}
