// Tiles of 128×64 fp16 values in shared memory: how they arrive, and the products that take them.
// Two warpgroups consume every tile, each for its own 64 eigenvectors.
#pragma once
#include "half.cuh"
#include "mma.cuh"
#include "panels.cuh"
#include "tma.cuh"
#include "wgmma_f16.cuh"

constexpr int TILE_BYTES = PANEL * TILE * 2, CONSUMER_WARPS = 8;
typedef uint8_t Tile[TILE_BYTES];
// That shared memory holds, beside the mbarriers: 14, 10 or 6.
constexpr int MOST_TILES = (SHARED_PER_BLOCK - 2 * TILE_ALIGNMENT) / TILE_BYTES;

// Whether this thread makes the copies of warp number `warp`.
DEVICE bool copies_for(int warp) { return threadIdx.x - 32 * warp < COPY_LANES; }

// Counts a warp, once all its lanes are here.
DEVICE void warp_arrive(uint64_t* barrier) {
  __syncwarp();
  if (threadIdx.x % 32 == 0) mbarrier_arrive(barrier);
}

// Which phase each slot's barriers are in.
struct PhaseBits {
  uint32_t bits = 0;

  DEVICE uint32_t next(int slot) {
    bits ^= 1 << slot;
    return ~bits >> slot & 1;
  }
};

// A position in a circular buffer of stages, each with a full and an empty mbarrier, as in CUTLASS.
// The producer and each consumer have their own.
template <int STAGES>
struct PipelineState {
  uint64_t *full, *empty;
  int stage = 0, parity = 0;

  DEVICE void init() const {
    if (threadIdx.x >= STAGES) return;
    mbarrier_init(full + threadIdx.x, COPY_LANES);
    mbarrier_init(empty + threadIdx.x, CONSUMER_WARPS);
  }

  DEVICE int advance() {
    const int current = stage;
    if (++stage == STAGES) stage = 0, parity ^= 1;
    return current;
  }

  DEVICE int producer_acquire(int bytes) {
    mbarrier_wait(empty + stage, parity ^ 1);
    tma_begin_loads(full + stage, bytes);
    return advance();
  }

  DEVICE int consumer_wait() {
    mbarrier_wait(full + stage, parity);
    return advance();
  }

  DEVICE void consumer_release(int taken) { warp_arrive(empty + taken); }
};

template <int STAGES>
struct TilePipeline : PipelineState<STAGES> {
  Tile* tiles;

  DEVICE void load(const TensorMap& map, BoxCorner at, int bytes = TILE_BYTES) {
    const int claimed = this->producer_acquire(bytes);
    tma_load(tiles[claimed], map, at, this->full + claimed);
    tma_end_loads(this->full + claimed);
  }
};

// A warp's 16 rows of fp16 values as left operands, 16 columns in each.
template <int COLUMNS>
using Operand = uint32_t[COLUMNS / 16][4];

// Where a lane points for ldmatrix, in its warp's rows of a swizzled tile.
DEVICE uint8_t* fragment_row(Tile& tile, int part) {
  const int lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane % 16;
  return tile + 128 * row + 16 * ((2 * part + lane / 16) ^ lane % 8);
}

DEVICE void read_rows(Operand<TILE>& rows, Tile& tile) {
#pragma unroll
  for (int part = 0; part < TILE / 16; ++part) ldmatrix(rows[part], fragment_row(tile, part));
}

DEVICE void write_rows(Tile& tile, const Operand<TILE>& rows) {
#pragma unroll
  for (int part = 0; part < TILE / 16; ++part) stmatrix(fragment_row(tile, part), rows[part]);
}

DEVICE void read_sums(float (&sums)[TILE / 2], Tile& tile) {
  Operand<TILE> rows;
  read_rows(rows, tile);
#pragma unroll
  for (int i = 0; i < TILE / 4; ++i) {
    const float2 pair = unpack_half2(rows[i / 4][i % 4]);
    sums[2 * i] = pair.x, sums[2 * i + 1] = pair.y;
  }
}

template <int COUNT>
DEVICE void round_sums(Operand<2 * COUNT>& rounded, float (&sums)[COUNT], float factor = 1) {
  pin_registers(sums);
#pragma unroll
  for (int i = 0; i < COUNT / 2; ++i)
    rounded[i / 4][i % 4] = pack_half2(factor * sums[2 * i], factor * sums[2 * i + 1]);
}

// Starts sums (+)= rows · tileᵀ.
DEVICE void start_projection(float (&sums)[PANEL / 2], const Operand<TILE>& rows, const Tile& tile,
                             bool add) {
  const uint64_t right = tile_descriptor(tile);
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < TILE / 16; ++k) wgmma_f16(sums, rows[k], right + 2 * k, add || k);
  wgmma_commit();
}

// The same, for the warpgroup's own rows of another tile.
DEVICE void start_projection(float (&sums)[PANEL / 2], const Tile& own, int group, const Tile& tile,
                             bool add) {
  const uint64_t left = tile_descriptor(own + group * (TILE_BYTES / 2)),
                 right = tile_descriptor(tile);
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < TILE / 16; ++k) wgmma_f16(sums, left + 2 * k, right + 2 * k, add || k);
  wgmma_commit();
}

// Starts sums += rows · halfᵀ, where `half` describes 64 rows of a tile.
DEVICE void start_half_projection(float (&sums)[PANEL / 4], const Operand<TILE>& rows,
                                  uint64_t half) {
  pin_registers(sums);
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < TILE / 16; ++k) wgmma_f16<false>(sums, rows[k], half + 2 * k);
  wgmma_commit();
}

// Starts sums += weights · tile.
DEVICE void start_update(float (&sums)[TILE / 2], const Operand<PANEL>& weights, const Tile& tile) {
  const uint64_t right = tile_descriptor(tile);
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < PANEL / 16; ++k) wgmma_f16<true>(sums, weights[k], right + 128 * k);
  wgmma_commit();
}

// rows = tile + weights · (the pipeline's next tile). `held` is a stage that an earlier product may
// still be reading, or −1.
template <int STAGES>
DEVICE void subtract(TilePipeline<STAGES>& pipeline, Tile& tile, const Operand<PANEL>& weights,
                     Operand<TILE>& rows, int held) {
  float sums[TILE / 2];
  read_sums(sums, tile);
  const int stage = pipeline.consumer_wait();
  pin_registers(sums);
  start_update(sums, weights, pipeline.tiles[stage]);
  wgmma_wait<1>();
  if (held >= 0) pipeline.consumer_release(held);
  wgmma_wait<0>();
  pipeline.consumer_release(stage);
  round_sums(rows, sums);
}

// A tile of split reflectors holds 16 high halves and their 16 low ones, twice over. This names one
// such run, from row 64·group on.
DEVICE uint64_t halves_descriptor(const Tile& tile, int group, int run, bool low) {
  return tile_descriptor(tile + group * (TILE_BYTES / 2)) + 4 * run + 2 * low;
}
