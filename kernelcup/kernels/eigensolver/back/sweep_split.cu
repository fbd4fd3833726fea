// sweep.cu for fp32 eigenvectors: Y ← Y − (Y·Vᵀ)·U in place, last panel first (sm_90a).
//
// Every operand is the sum of two fp16 halves, so a product is three on the tensor cores. Those
// truncate their sums, so each tile's product starts from zero, small terms first, and is added to
// the rest in plain fp32. fold.cu has already split V and U, which stream through a ring.
//
// With three times the arithmetic for each byte, Y needs no cache: a thread reads and writes its own
// elements in L2, and so needs no barrier for them either. The grid is persistent, a slab at a time.
#include "registers.cuh"
#include "split.cuh"
#include "sweep_order.cuh"
#include "tile_ring.cuh"

constexpr int STAGES = 12;
constexpr float UNSCALE = 1 / (SPLIT_SCALE * SPLIT_SCALE);

struct Shared {
  Tile ring[STAGES];
  uint64_t full[STAGES], empty[STAGES];
};

// A warp's 16 rows, times SPLIT_SCALE.
template <int COLUMNS>
struct SplitRows {
  Operand<COLUMNS> high, low;

  DEVICE void assign(const float (&values)[COLUMNS / 2], float scale) {
#pragma unroll
    for (int i = 0; i < COLUMNS / 4; ++i)
      split_pair(values[2 * i] * scale, values[2 * i + 1] * scale, high[i / 4][i % 4], low[i / 4][i % 4]);
  }
};

// A thread's elements of the slab, laid out as the accumulators are.
struct Elements {
  float* first;
  int pitch, columns;  // no columns where the thread's rows lie outside the matrix

  DEVICE float2* at(int tile, int i) const {
    return reinterpret_cast<float2*>(first + i / 2 % 2 * 8 * pitch + tile * TILE + i / 4 * 8);
  }

  DEVICE void load(float (&y)[TILE / 2], int tile) const {
#pragma unroll
    for (int i = 0; i < TILE / 2; i += 2) {
      const float2 pair = tile * TILE + i / 8 * 16 < columns ? __ldcg(at(tile, i)) : make_float2(0, 0);
      y[i] = pair.x, y[i + 1] = pair.y;
    }
  }

  DEVICE void store(const float (&y)[TILE / 2], int tile) const {
#pragma unroll
    for (int i = 0; i < TILE / 2; i += 2)
      if (tile * TILE + i / 8 * 16 < columns) *at(tile, i) = make_float2(y[i], y[i + 1]);
  }
};

// y += weights · U, whose halves are the ring's next two tiles.
DEVICE void subtract(Ring<STAGES>& ring, float (&y)[TILE / 2], const SplitRows<PANEL>& weights) {
  float sums[TILE / 2] = {};
  const int high = ring.take(), low = ring.take();
  pin_registers(sums);
  start_update(sums, weights.high, ring.tiles[low]);
  start_update(sums, weights.low, ring.tiles[high]);
  start_update(sums, weights.high, ring.tiles[high]);
  wgmma_wait();
  ring.release(high);
  ring.release(low);
  pin_registers(sums);
#pragma unroll
  for (int i = 0; i < TILE / 2; ++i) y[i] += sums[i] * UNSCALE;
}

// gathered += y · Vᵀ. The ring's next two tiles hold V as 16 high halves and 16 low ones in turn.
DEVICE void gather(Ring<STAGES>& ring, float (&gathered)[PANEL / 2], const float (&y)[TILE / 2]) {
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
      const uint64_t v = tile_descriptor(ring.tiles[stages[k / 2]] + part * (TILE_BYTES / 2));
      wgmma_f16<false>(sums, term == 1 ? rows.low[k] : rows.high[k], v + k % 2 * 4 + (term == 0 ? 2 : 0));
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

DEVICE void reflect(Ring<STAGES>& ring, const Elements& own, int tiles) {
  SplitRows<PANEL> weights = {};  // −Y·Vᵀ of the panel that is yet to be subtracted
  for (Sweep sweep{(tiles - 1) / 2, tiles}; sweep.panel >= -1; --sweep.panel) {
    float gathered[PANEL / 2] = {};
#pragma unroll 1
    for (int step = 0; step < sweep.length(); ++step) {
      const int tile = sweep.tile(step);
      float y[TILE / 2];
      own.load(y, tile);
      if (sweep.subtracts(tile)) {
        subtract(ring, y, weights);
        own.store(y, tile);
      }
      if (sweep.panel >= 0) gather(ring, gathered, y);
    }
    weights.assign(gathered, -1 / SPLIT_SCALE);
  }
}

// v maps the split reflectors as [B, P, 2P], and u the folded panels' halves as [2B, P, P].
extern "C" __global__ void __launch_bounds__(384, 1)
    sweep_split(float* y, const __grid_constant__ TensorMap v, const __grid_constant__ TensorMap u,
                int batch, int padded) {
  DYNAMIC_SHARED(memory);
  Shared& shared = *reinterpret_cast<Shared*>(align_for_tiles(memory));
  Ring<STAGES> ring{shared.ring, shared.full, shared.empty};
  ring.init();
  mbarrier_init_fence();
  __syncthreads();
  const int tiles = (padded + TILE - 1) / TILE, slabs = (tiles + 1) / 2;

  if (__shfl_sync(FULL_WARP, threadIdx.x / 32, 0) < CONSUMER_WARPS) {
    raise_registers_to<240>();
    for (int item = blockIdx.x; item < batch * slabs; item += gridDim.x) {
      const int row = item % slabs * PANEL + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
      float* start = y + (int64_t(item / slabs) * padded + row) * padded;
      if (row < padded)
        for (int column = threadIdx.x % 4 * 32; column < padded; column += 128) {
          prefetch_l2(start + column);
          prefetch_l2(start + 8 * padded + column);
        }
      reflect(ring, {start + threadIdx.x % 4 * 2, padded, row < padded ? padded : 0}, tiles);
    }
  } else {
    lower_registers_to<24>();
    if (threadIdx.x == 256)
      for_each_step(batch, tiles, [&](BoxCorner at, Sweep sweep, int tile) {
        for (int half = 0; half < 2 && sweep.subtracts(tile); ++half)
          ring.load(u, {2 * at.matrix + half, (sweep.panel + 1) * PANEL, at.column});
        for (int part = 0; part < 2 && sweep.panel >= 0; ++part)
          ring.load(v, {at.matrix, sweep.panel * PANEL, 2 * at.column + part * TILE});
      });
  }
}
