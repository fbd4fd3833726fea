// sweep.cu for fp32 eigenvectors: Y ← Y − (Y·Vᵀ)·U in place, last panel first (sm_90a).
//
// Every operand is the sum of two fp16 halves, so a product is three on the tensor cores. Those
// truncate their sums, so each tile's product starts from zero, small terms first, and is added to
// the rest in plain fp32. fold.cu has already split V and U, which stream through a ring.
#include "registers.cuh"
#include "slab_cache.cuh"
#include "split.cuh"

typedef SweepMemory<2> Shared;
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

// slot += weights · U, whose halves are the ring's next two tiles. `y` gets the result too.
DEVICE void subtract(Shared::Panels& ring, Tile* slot, float (&y)[TILE / 2],
                     const SplitRows<PANEL>& weights) {
  float sums[TILE / 2] = {};
  const int high = ring.take(), low = ring.take();
  pin_registers(sums);
  start_update(sums, weights.high, ring.tiles[low]);
  start_update(sums, weights.low, ring.tiles[high]);
  start_update(sums, weights.high, ring.tiles[high]);
  read_values(y, slot);
  wgmma_wait();
  ring.release(high);
  ring.release(low);
  pin_registers(sums);
#pragma unroll
  for (int i = 0; i < TILE / 2; ++i) y[i] += sums[i] * UNSCALE;
#pragma unroll
  for (int i = 0; i < TILE / 2; i += 2) pair_in(slot, i) = make_float2(y[i], y[i + 1]);
}

// gathered += y · Vᵀ. The ring's next two tiles hold V, split.
DEVICE void gather(Shared::Panels& ring, float (&gathered)[PANEL / 2], const float (&y)[TILE / 2]) {
  SplitRows<TILE> rows;
  rows.assign(y, SPLIT_SCALE);
  const int stages[2] = {ring.take(), ring.take()};
#pragma unroll
  for (int part = 0; part < 2; ++part) {  // 64 reflectors at a time, for want of registers
    float sums[32] = {};
    pin_registers(sums);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < 12; ++i) {
      const int term = i / 4, k = i % 4;
      wgmma_f16<false>(sums, term == 1 ? rows.low[k] : rows.high[k],
                       halves_descriptor(ring.tiles[stages[k / 2]], part, k % 2, term == 0));
    }
    wgmma_commit();
    wgmma_wait();
    pin_registers(sums);
#pragma unroll
    for (int i = 0; i < 32; ++i) gathered[32 * part + i] += sums[i];
  }
  ring.release(stages[0]);
  ring.release(stages[1]);
}

DEVICE void reflect(Shared::Cache& cache, Shared::Panels& ring, int tiles) {
  SplitRows<PANEL> weights = {};  // −Y·Vᵀ of the panel that is yet to be subtracted
  for (Sweep sweep{(tiles - 1) / 2, tiles}; sweep.panel >= -1; --sweep.panel) {
    float gathered[PANEL / 2] = {};
#pragma unroll 1
    for (int step = 0; step < sweep.length(); ++step) {
      const int tile = sweep.tile(step);
      float y[TILE / 2];
      Tile* slot = cache.await(tile);
      if (sweep.subtracts(tile))
        subtract(ring, slot, y, weights);
      else
        read_values(y, slot);
      cache.hand_back(tile);
      if (sweep.panel >= 0) gather(ring, gathered, y);
    }
    weights.assign(gathered, -1 / SPLIT_SCALE);
  }
}

// y and v map the eigenvectors and the split reflectors as [B, P, 2P] words of 16 bits, and u maps
// the folded panels' halves as [2B, P, P].
extern "C" __global__ void __launch_bounds__(384, 1)
    sweep_split(const __grid_constant__ TensorMap y, const __grid_constant__ TensorMap v,
                const __grid_constant__ TensorMap u, int batch, int padded) {
  DYNAMIC_SHARED(memory);
  Shared& shared = *reinterpret_cast<Shared*>(align_for_tiles(memory));
  shared.init();
  auto cache = shared.cache();
  auto ring = shared.ring();
  const int tiles = (padded + TILE - 1) / TILE, slabs = (tiles + 1) / 2;

  if (__shfl_sync(FULL_WARP, threadIdx.x / 32, 0) < CONSUMER_WARPS) {
    raise_registers_to<240>();
    for (int item = blockIdx.x; item < batch * slabs; item += gridDim.x)
      reflect(cache, ring, tiles);
  } else {
    lower_registers_to<24>();
    if (threadIdx.x == 256)
      for_each_step(batch, tiles, [&](BoxCorner at, Sweep sweep, int tile) {
        for (int half = 0; half < 2 && sweep.subtracts(tile); ++half)
          ring.load(u, {2 * at.matrix + half, (sweep.panel + 1) * PANEL, at.column});
        for (int part = 0; part < 2 && sweep.panel >= 0; ++part)
          ring.load(v, {at.matrix, sweep.panel * PANEL, 2 * at.column + part * TILE});
      });
    if (threadIdx.x == 288) cache.run(y, batch, tiles);
  }
}
