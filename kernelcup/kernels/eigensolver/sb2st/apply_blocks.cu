// X ← X·Q for some groups of the chase's reflectors, in split fp16 on the tensor cores.
//
// A group's products go from the last tile of columns to the first, each on two neighbouring tiles.
// A CTA takes ROWS rows through a pass of PASS_GROUPS groups, each one tile behind the last, so a
// tile stays in registers from the first to the last. The CTA of the next pass follows closely.
//
//   grid      batch · ⌈n / ROWS⌉ · passes
//   x         [batch, n, n]
//   products  from form_blocks.cu
//   counters  zeros: a ticket, and for each CTA the number of tiles that it has stored
#include "../ormtr/split.cuh"
#include "coherent.cuh"
#include "layout.cuh"
#include "tma.cuh"
#include "warp.cuh"
#include "wgmma_f16.cuh"

constexpr int WARPS = 8, ROWS = 16 * WARPS;  // Two more warps fetch products and pass on counts.
constexpr int STAGES = 6;

// A warp's 16 rows of a tile.
typedef Split SplitTile[2];
typedef float Values[16];  // as wgmma's accumulators

DEVICE void split_tile(SplitTile& tile, const float* values, float scale) {
#pragma unroll
  for (int i = 0; i < 8; ++i)
    split_pair(values[2 * i] * scale, values[2 * i + 1] * scale, tile[i / 4].high[i % 4],
               tile[i / 4].low[i % 4]);
}

// The lane's part of a warp's rows of X.
struct Rows {
  float* first;
  int n;
  bool inside;

  DEVICE float2* pair(int tile, int i) const {
    return reinterpret_cast<float2*>(first + i % 2 * 8 * n + tile * BAND + i / 2 * 8);
  }

  DEVICE void load(Values& values, int tile) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float2 two = inside ? load_l2(pair(tile, i)) : make_float2(0, 0);
      values[2 * i] = two.x, values[2 * i + 1] = two.y;
    }
  }

  DEVICE void store(int tile, const float* sums) const {
    constexpr float UNSCALE = 1 / (SPLIT_SCALE * SPLIT_SCALE);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      if (inside) *pair(tile, i) = make_float2(sums[2 * i] * UNSCALE, sums[2 * i + 1] * UNSCALE);
  }
};

struct Ring {
  uint8_t* stages;
  uint64_t *full, *empty;
  int stage = 0, parity = 0;

  DEVICE uint8_t* data() const { return stages + stage * PRODUCT_BYTES; }
  DEVICE void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

// At step t, the pass's group i has its product at position `steps` − 1 − t, from step i on.
DEVICE void fetch(Ring ring, const TensorMap& products, int first, int steps) {
  for (int t = 0; t < steps; ++t)
    for (int i = 0; i <= min(t, PASS_GROUPS - 1); ++i, ring.advance()) {
      uint64_t* const full = ring.full + ring.stage;
      mbarrier_wait(ring.empty + ring.stage, ring.parity ^ 1);
      tma_begin_loads(full, PRODUCT_BYTES);
      tma_load(ring.data(), products, {first + blocks_before(i, steps) + steps - 1 - t, 0, 0}, full);
      tma_end_loads(full);
    }
}

// Numbers of tiles, from the last one on.
struct Counts {
  uint32_t ready;          // that the previous pass has stored
  uint32_t stored[WARPS];  // that each warp has
};

// Passes counts between CTAs, since the fences would hold up the products.
DEVICE void pass_counts(Counts& counts, const uint32_t* previous, uint32_t* own, int steps) {
  const int lane = threadIdx.x % 32;
  for (uint32_t ready = 0, stored = 0; stored < steps;) {
    const uint32_t now_ready = warp_min(previous ? load_relaxed(previous) : steps);
    const uint32_t now_stored = warp_min(poll_shared(counts.stored + lane % WARPS));
    if (now_ready == ready && now_stored == stored) continue;
    ready = now_ready, stored = now_stored;
    fence_gpu();
    __syncwarp();
    if (lane == 0) post_shared(&counts.ready, ready), store_relaxed(own, stored);
  }
}

// Starts sums = [left right]·product. The small terms go first, since the sums are truncated.
DEVICE void start_product(float (&sums)[32], const SplitTile& left, const SplitTile& right,
                          const uint8_t* product) {
  const uint64_t high = tile_descriptor(product), low = tile_descriptor(product + HALF_BYTES);
#pragma unroll
  for (int i = 0; i < 32; ++i) sums[i] = 0;
  pin_registers(sums);
  wgmma_fence();
#pragma unroll
  for (int term = 0; term < 3; ++term)
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const Split& a = k < 2 ? left[k] : right[k - 2];
      wgmma_f16<true>(sums, term == 0 ? a.low : a.high, (term == 1 ? low : high) + k * 128);
    }
  wgmma_commit();
}

extern "C" __global__ void __launch_bounds__(32 * (WARPS + 2), 1)
    apply_blocks(float* x, const __grid_constant__ TensorMap products, uint32_t* counters,
                 int batch, int n, int first_group, int stride) {
  DYNAMIC_SHARED(shared);
  __shared__ uint64_t full[STAGES], empty[STAGES];
  __shared__ Counts counts;
  __shared__ int shared_ticket;
  // A CTA waits only for one with a lower ticket, which is therefore running.
  if (threadIdx.x == 0) {
    shared_ticket = atomicAdd(counters, 1u);
    counts = {};
    for (int i = 0; i < STAGES; ++i)
      mbarrier_init(full + i, COPY_LANES), mbarrier_init(empty + i, WARPS);
    mbarrier_init_fence();
  }
  __syncthreads();
  const int ticket = __shfl_sync(FULL_WARP, shared_ticket, 0), lane = threadIdx.x % 32;
  const int warp = __shfl_sync(FULL_WARP, threadIdx.x / 32, 0);
  const int tiles = n / BAND, slabs = (n + ROWS - 1) / ROWS, pass = ticket / (batch * slabs);
  const int group = first_group + pass * PASS_GROUPS, steps = tiles - group;
  const int64_t matrix = ticket / slabs % batch;
  Ring ring{align_for_tiles(shared), full, empty};
  if (warp == WARPS) {
    const int skipped = blocks_before(group, tiles) - blocks_before(first_group, tiles);
    if (lane < COPY_LANES) fetch(ring, products, matrix * stride + skipped, steps);
    return;
  }
  if (warp == WARPS + 1) {
    uint32_t* const own = counters + 1 + ticket;
    pass_counts(counts, pass ? own - batch * slabs : nullptr, own, steps);
    return;
  }

  const int top = ticket % slabs * ROWS + warp * 16;
  const Rows rows{x + (matrix * n + top + lane / 4) * n + lane % 4 * 2, n, top < n};
  const auto publish = [&](int count) {
    __threadfence_block();
    __syncwarp();
    if (lane == 0) post_shared(counts.stored + warp, count);
  };
  Values next;
  const auto load_next = [&](int t) {
    while (__any_sync(FULL_WARP, poll_shared(&counts.ready) <= t)) continue;
    __threadfence_block();
    rows.load(next, tiles - 1 - t);
  };

  SplitTile moving, carried[PASS_GROUPS] = {};
  load_next(0);
  for (int t = 0; t < steps; ++t) {
    split_tile(moving, next, SPLIT_SCALE);
#pragma unroll
    for (int i = 0; i < PASS_GROUPS; ++i) {
      if (i > t) break;
      float sums[32];
      mbarrier_wait(ring.full + ring.stage, ring.parity);
      start_product(sums, moving, carried[i], ring.data());
      if (i == 0 && t > PASS_GROUPS) publish(t - PASS_GROUPS);
      if (i == 0 && t + 1 < steps) load_next(t + 1);
      wgmma_wait();
      pin_registers(sums);
      if (lane == 0) mbarrier_arrive(ring.empty + ring.stage);
      ring.advance();
      if (t + 1 == steps) rows.store(group + i, sums);
      split_tile(carried[i], sums, 1 / SPLIT_SCALE);
      if (i + 1 < PASS_GROUPS) split_tile(moving, sums + 16, 1 / SPLIT_SCALE);
      else if (t > i) rows.store(tiles - t + i, sums + 16);
    }
  }
  publish(steps);
}
