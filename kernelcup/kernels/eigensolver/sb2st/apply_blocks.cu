// X ← X·Q for some groups of the chase's reflectors, in split fp16 on the tensor cores.
//
// A group's products go from the last tile of columns to the first, each on two neighbouring tiles.
// A CTA takes ROWS rows through a pass of PASS_GROUPS groups, each one tile behind the one before,
// so a tile stays in registers for the whole pass. The CTA of the next pass follows a few tiles
// behind. One warp makes all the loads and one all the stores, so the others never wait for L2.
//
//   grid      batch · ⌈n / ROWS⌉ · passes
//   x         [batch, n, n], mapped as pairs of 16-bit words
//   products  from form_blocks.cu
//   counters  zeros: a ticket, and for each CTA the number of tiles that it has stored
#include "../ormtr/split.cuh"
#include "coherent.cuh"
#include "hints.cuh"
#include "layout.cuh"
#include "tma.cuh"
#include "wgmma_f16.cuh"

constexpr int WARPS = 8, ROWS = 16 * WARPS, STAGES = 5;
static_assert(ROWS * BAND * sizeof(float) == PRODUCT_BYTES, "tiles and products share a ring");

// Buffers in shared memory that one side fills and the other empties.
template <int COUNT>
struct Ring {
  uint8_t* buffers;
  uint64_t* barriers;  // full, then empty
  int stage = 0, parity = 0;

  DEVICE uint8_t* data() const { return buffers + stage * PRODUCT_BYTES; }
  DEVICE uint64_t* full() const { return barriers + stage; }
  DEVICE uint64_t* empty() const { return barriers + COUNT + stage; }
  DEVICE void wait_until_full() const { mbarrier_wait(full(), parity); }
  DEVICE void wait_until_empty() const { mbarrier_wait(empty(), parity ^ 1); }
  DEVICE void advance() {
    if (++stage == COUNT) stage = 0, parity ^= 1;
  }
};

// Step t takes in the t-th tile from the end. Group i joins at step i, and is then at position
// `steps` − 1 − t.
struct Pass {
  int matrix, top, tiles, steps;

  DEVICE BoxCorner tile(int t) const { return {matrix, top, (tiles - 1 - t) * 2 * BAND}; }
};

DEVICE void load_all(Ring<STAGES> ring, const Pass& pass, const TensorMap& x,
                     const TensorMap& products, int first_product, const uint32_t* previous) {
  const auto load = [&](const TensorMap& map, BoxCorner at) {
    ring.wait_until_empty();
    tma_begin_loads(ring.full(), PRODUCT_BYTES);
    tma_load(ring.data(), map, at, ring.full());
    tma_end_loads(ring.full());
    ring.advance();
  };
  uint32_t ready = previous ? 0 : pass.steps;
  for (int t = 0; t < pass.steps; ++t) {
    if (ready <= t) {
      while (ready <= t) ready = load_acquire(previous);
      fence_proxy_global();
    }
    load(x, pass.tile(t));
    for (int i = 0; i <= min(t, PASS_GROUPS - 1); ++i)
      load(products, {first_product + blocks_before(i, pass.steps) + pass.steps - 1 - t, 0, 0});
  }
}

DEVICE void store_all(Ring<1> ring, const Pass& pass, const TensorMap& x, uint32_t* stored) {
  for (int t = 0; t < pass.steps; ++t, ring.advance()) {
    ring.wait_until_full();
    tma_store(x, pass.tile(t), ring.data());
    tma_store_wait_read();
    mbarrier_arrive(ring.empty());
    if (t >= pass.steps - PASS_GROUPS) continue;  // These tiles are finished.
    tma_store_wait();
    fence_proxy_global();
    if constexpr (COPY_LANES > 1) __syncwarp();
    if (threadIdx.x % 32 == 0) store_release(stored, t + 1);
  }
}

// A warp's 16 rows of a tile, times SPLIT_SCALE.
typedef Split SplitTile[2];

DEVICE void split_into(SplitTile& tile, int pair, float first, float second, float scale) {
  split_pair(first * scale, second * scale, tile[pair / 4].high[pair % 4],
             tile[pair / 4].low[pair % 4]);
}

// A lane's pairs of a tile in shared memory, in the order of wgmma's accumulators.
DEVICE float2& pair_in(uint8_t* tile, int pair) {
  const int group = threadIdx.x % 32 / 4, row = threadIdx.x / 32 * 16 + pair % 2 * 8 + group;
  return *reinterpret_cast<float2*>(tile + row * 128 +
                                    ((pair / 2 * 32 + threadIdx.x % 4 * 8) ^ group * 16));
}

// Starts sums = [left right]·product. The small terms go first, since the sums are truncated.
DEVICE void start_product(float (&sums)[32], const SplitTile& left, const SplitTile& right,
                          const uint8_t* product) {
  const uint64_t high = tile_descriptor(product), low = tile_descriptor(product + HALF_BYTES);
#pragma unroll
  for (int i = 0; i < 32; ++i) sums[i] = 0;
  pin_registers(sums);
  // The two warpgroups take turns, so that one splits while the other multiplies.
  const int warpgroup = threadIdx.x / 128;
  barrier_sync(1 + warpgroup, 32 * WARPS);
  wgmma_fence();
#pragma unroll
  for (int term = 0; term < 3; ++term)
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const Split& a = k < 2 ? left[k] : right[k - 2];
      wgmma_f16<true>(sums, term == 0 ? a.low : a.high, (term == 1 ? low : high) + k * 128);
    }
  wgmma_commit();
  barrier_arrive(2 - warpgroup, 32 * WARPS);
}

DEVICE void multiply_all(Ring<STAGES> in, Ring<1> out, int steps) {
  const auto release = [&] {
    __syncwarp();
    if (threadIdx.x % 32 == 0) mbarrier_arrive(in.empty());
    in.advance();
  };
  const auto store = [&](const float* values, float scale) {
    out.wait_until_empty();
#pragma unroll
    for (int j = 0; j < 8; ++j)
      pair_in(out.data(), j) = make_float2(values[2 * j] * scale, values[2 * j + 1] * scale);
    fence_proxy_async();
    __syncwarp();
    if (threadIdx.x % 32 == 0) mbarrier_arrive(out.full());
    out.advance();
  };

  SplitTile moving, carried[PASS_GROUPS] = {};
  if (threadIdx.x >= 128) barrier_arrive(1, 32 * WARPS);
  for (int t = 0; t < steps; ++t) {
    in.wait_until_full();
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const float2 pair = pair_in(in.data(), j);
      split_into(moving, j, pair.x, pair.y, SPLIT_SCALE);
    }
    fence_proxy_async();  // Otherwise the next copy can overtake these reads.
    release();
#pragma unroll
    for (int i = 0; i < PASS_GROUPS; ++i) {
      if (i > t) break;
      float sums[32];
      in.wait_until_full();
      start_product(sums, moving, carried[i], in.data());
      wgmma_wait();
      pin_registers(sums);
      release();
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        split_into(carried[i], j, sums[2 * j], sums[2 * j + 1], 1 / SPLIT_SCALE);
        if (i + 1 < PASS_GROUPS)
          split_into(moving, j, sums[16 + 2 * j], sums[17 + 2 * j], 1 / SPLIT_SCALE);
      }
      if (i + 1 == PASS_GROUPS && t > i) store(sums + 16, 1 / (SPLIT_SCALE * SPLIT_SCALE));
    }
  }
  if (threadIdx.x < 128) barrier_sync(1, 32 * WARPS);
#pragma unroll
  for (int i = PASS_GROUPS - 1; i >= 0; --i) {
    float joined[16];
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const float2 high = unpack_half2(carried[i][j / 4].high[j % 4]);
      const float2 low = unpack_half2(carried[i][j / 4].low[j % 4]);
      joined[2 * j] = high.x + low.x, joined[2 * j + 1] = high.y + low.y;
    }
    if (i < steps) store(joined, 1 / SPLIT_SCALE);
  }
}

extern "C" __global__ void __launch_bounds__(32 * (WARPS + 2), 1)
    apply_blocks(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap products,
                 uint32_t* counters, int batch, int n, int first_group, int stride) {
  DYNAMIC_SHARED(shared);
  __shared__ uint64_t barriers[2 * STAGES + 2];
  __shared__ int shared_ticket;
  const Ring<STAGES> in{align_for_tiles(shared), barriers};
  const Ring<1> out{in.buffers + STAGES * PRODUCT_BYTES, barriers + 2 * STAGES};
  // A CTA waits only for one with a lower ticket, which is therefore running.
  if (threadIdx.x == 0) {
    shared_ticket = atomicAdd(counters, 1u);
    for (int i = 0; i < STAGES; ++i)
      mbarrier_init(in.full() + i, COPY_LANES), mbarrier_init(in.empty() + i, WARPS);
    mbarrier_init(out.full(), WARPS), mbarrier_init(out.empty(), COPY_LANES);
    mbarrier_init_fence();
  }
  __syncthreads();
  const int ticket = uniform(shared_ticket), warp = warp_index();
  const int tiles = n / BAND, slabs = (n + ROWS - 1) / ROWS, earlier = ticket / (batch * slabs);
  const int group = first_group + earlier * PASS_GROUPS;
  const Pass pass{ticket / slabs % batch, ticket % slabs * ROWS, tiles, tiles - group};
  uint32_t* const stored = counters + 1 + ticket;
  if (warp < WARPS) {
    multiply_all(in, out, pass.steps);
  } else if (threadIdx.x % 32 < COPY_LANES) {
    const int skipped = blocks_before(group, tiles) - blocks_before(first_group, tiles);
    if (warp == WARPS)
      store_all(out, pass, x, stored);
    else
      load_all(in, pass, x, products, pass.matrix * stride + skipped,
               earlier ? stored - batch * slabs : nullptr);
  }
}
