// MXFP8 GEMM on Hopper's bf16 tensor cores (sm_90a), right for any scales: out = A·B.
//
//   b, out_map         in     tensor maps of Bᵀ [n, k] in e4m3, and of `out`
//   a                  in     e4m3 [m, k]
//   a_scale, b_scale   in     swizzled scales
//   tiles              inout  A in bf16, then its counters: see k_blocks.cuh
//   out                out    [m, n]
//   early              in     k-blocks of A that dequantize_a.cu has written
//   dequant_blocks     in     blocks at the grid's start that only dequantise A
//   lossy              in     null, or requantize.cu's `flag_count` flags: run only if one is set
//
// wgmma takes only its first operand from registers, so the kernel computes the transpose. It is
// persistent and warp-specialised; a work tile is TILE_M rows by 128 columns. Each of two consumer
// warpgroups dequantises 64 columns of B in registers while its previous products run, so B is only
// ever read as e4m3. One producer warp loads A, one loads B and its scales, and one stores results.
//
// A must be bf16 in shared memory. It is dequantised once, into global memory, and but for the
// early k-blocks that happens here, behind the products: a fourth producer warp claims pieces from
// an atomic counter, and counts them off for each k-block. Any running block would do all the
// pieces, so none waits for one that has not started.
//
// MULTICAST blocks of a cluster have the same rows, and each loads a part of A for all. Where tiles
// are few, SPLIT_K such groups divide K, and then each reduces a share of the tile's rows.
#include "cluster.cuh"
#include "hints.cuh"
#include "mma.cuh"
#include "registers.cuh"
#include "k_blocks.cuh"
#include "tma_policy.cuh"
#include "wgmma_wide.cuh"

#ifndef A_STAGES
#define A_STAGES 4  // 64 values deep
#endif
#ifndef B_STAGES
#define B_STAGES 2  // 128 values deep
#endif
#ifndef MULTICAST
#define MULTICAST 2
#endif
#ifndef SPLIT_K
#define SPLIT_K 1  // above 1, a cluster takes only one work tile
#endif
#ifndef DEQUANTIZE_A
#define DEQUANTIZE_A 1  // some of A's k-blocks are dequantised here
#endif

constexpr int TILE_N = 128, CONSUMERS = 256, CLUSTER = MULTICAST * SPLIT_K;
constexpr int STRIPS = TILE_M / 16;  // of 16 rows
constexpr int BOX_ROWS = 32;         // of a copy of results
constexpr bool BULK_OUTPUT = ALIGNED_OUTPUT && SPLIT_K == 1;

enum NamedBarrier { EPILOGUE_BARRIER = 1 };
// The warps of the producer warpgroup.
enum Role { LOAD_A, LOAD_B, STORE_RESULTS, DEQUANTIZE };

using Sums = float[TILE_M / 2];
using LatePiece = Piece<32>;

struct Shared {
  uint8_t a[A_STAGES][TILE_BYTES], b[B_STAGES][TILE_N * ROW_BYTES];
#if SPLIT_K == 1
  uint8_t results[2][TILE_BYTES];  // each warpgroup's 64 columns
#else
  float4 partial_sums[SPLIT_K - 1][(STRIPS + SPLIT_K - 1) / SPLIT_K][2][CONSUMERS];
#endif
  uint8_t b_scale[B_STAGES][SCALE_TILE_BYTES];
  uint64_t a_full[A_STAGES], a_empty[A_STAGES], b_full[B_STAGES], b_empty[B_STAGES];
  uint64_t results_full[2], results_empty[2], partial_sums_full;
};
#ifdef SHARED_BYTES
static_assert(sizeof(Shared) + 1024 <= SHARED_BYTES, "the launcher must leave room to align tiles");
#endif

// This block's part of a tile, in steps of 128 values.
struct WorkTile {
  int row_tile, column, first_step, end_step;
  bool is_last;
};

DEVICE int k_split() { return blockIdx.x % CLUSTER / MULTICAST; }
DEVICE bool owns(int strip) { return strip % SPLIT_K == k_split(); }

struct TileScheduler {
  KBlocks k_blocks;
  int n, dequant_blocks;  // blocks that take no work tiles

  template <typename Visit>
  DEVICE void for_each(Visit visit) const {
    const int columns = ceil_div(n, MULTICAST * TILE_N), part = k_split();
    const int count = k_blocks.row_tiles * columns,
              clusters = (gridDim.x - dequant_blocks) / CLUSTER;
#pragma unroll 1
    for (int index = (blockIdx.x - dequant_blocks) / CLUSTER; index < count; index += clusters) {
      const int2 tile = tile_position<GROUP_M>(index, k_blocks.row_tiles, columns);
      visit(WorkTile{tile.x, int(tile.y * MULTICAST + blockIdx.x % MULTICAST) * TILE_N,
                     k_blocks.steps * part / SPLIT_K, k_blocks.steps * (part + 1) / SPLIT_K,
                     index + clusters >= count});
    }
  }
};

// `done` counts each k-block's finished pieces, and has the number of pieces claimed after those.
DEVICE void dequantize_late_k_blocks(const uint8_t* a, const uint8_t* a_scale, uint8_t* tiles,
                                     uint32_t* done, int m, int k, int early) {
  LatePiece piece;
  const uint32_t count = KBlocks(m, k).count(), end = count * piece.IN_K_BLOCK;
  const bool elected = threadIdx.x % 32 == 0;
  wait_for_previous_kernel();
  const auto claim = [&](bool wanted) {
    return elected && wanted ? atomicAdd(done + count, 1u) : end;
  };
  uint32_t claimed = claim(early < count), written = end;
  while (true) {
    const uint32_t index = early * piece.IN_K_BLOCK + __shfl_sync(FULL_WARP, claimed, 0);
    if (index < end) piece.load(index, a, a_scale, m, k);
    // Announcing a piece waits for its stores, so the next one's loads go first.
    claimed = claim(index < end);
    if (elected && written < end) red_add_release(done + written / piece.IN_K_BLOCK, 1);
    if (index >= end) return;
    piece.store(written = index, tiles);
    __syncwarp();
  }
}

// Waits for a step's k-block, and gives the first later step that may not be there yet.
DEVICE int wait_for_k_blocks(const uint32_t* done, KBlocks k_blocks, int row_tile, int step,
                             int early) {
  const int mine = step + threadIdx.x % 32;
  const int k_block = k_blocks.first(row_tile) + mine * k_blocks.stride(row_tile);
  uint32_t missing;
  do {
    const bool there = mine >= k_blocks.steps || k_block < early ||
                       load_acquire(done + k_block) == LatePiece::IN_K_BLOCK;
    missing = __ballot_sync(FULL_WARP, !there);
  } while (missing & 1);
  __syncwarp();
  fence_proxy_global();
  return step + (missing ? __ffs(missing) - 1 : 32);
}

DEVICE void fetch_a(Shared& shared, TileScheduler scheduler, const uint8_t* tiles,
                    const uint32_t* done, int early) {
  constexpr int BYTES = TILE_BYTES / MULTICAST;
  const int offset = blockIdx.x % MULTICAST * BYTES;
  const uint16_t multicast_mask = ((1 << MULTICAST) - 1) << MULTICAST * k_split();
  PipelineState<A_STAGES> pipeline;
  scheduler.for_each([&](WorkTile work) {
    const int first = scheduler.k_blocks.first(work.row_tile),
              stride = scheduler.k_blocks.stride(work.row_tile);
    wait_for_previous_kernel();
#pragma unroll 1
    for (int step = work.first_step, unseen = 0; step < work.end_step; step++) {
      const int k_block = first + step * stride;
      if (DEQUANTIZE_A && k_block >= early && step >= unseen)
        unseen = wait_for_k_blocks(done, scheduler.k_blocks, work.row_tile, step, early);
#pragma unroll 1
      for (int half = 0; half < 2; half++, pipeline.advance()) {
        if (threadIdx.x % 32) continue;
        const uint8_t* source = tiles + (2 * int64_t(k_block) + half) * TILE_BYTES + offset;
        uint64_t* full = &shared.a_full[pipeline.stage];
        mbarrier_wait(&shared.a_empty[pipeline.stage], pipeline.parity ^ 1);
        mbarrier_arrive_expect_tx(full, TILE_BYTES);
        if (MULTICAST > 1)
          cp_async_bulk_multicast(shared.a[pipeline.stage] + offset, source, BYTES, full,
                                  multicast_mask);
        else
          cp_async_bulk(shared.a[pipeline.stage], source, BYTES, full);
      }
      __syncwarp();
    }
  });
}

// B was complete before dequantize_a.cu began, so this need not wait for that kernel.
DEVICE void fetch_b(Shared& shared, TileScheduler scheduler, const TensorMap& b,
                    const uint8_t* b_scale, int k) {
  const uint64_t policy = l2_policy(scheduler.k_blocks.row_tiles == 1);
  PipelineState<B_STAGES> pipeline;
  scheduler.for_each([&](WorkTile work) {
    const uint8_t* scales = b_scale + scale_row_offset(min(work.column, scheduler.n - 1) & -128, k);
#pragma unroll 1
    for (int step = work.first_step; step < work.end_step; step++, pipeline.advance()) {
      mbarrier_wait(&shared.b_empty[pipeline.stage], pipeline.parity ^ 1);
      uint64_t* full = &shared.b_full[pipeline.stage];
      mbarrier_arrive_expect_tx(full, sizeof shared.b[0] + SCALE_TILE_BYTES);
      cp_async_bulk(shared.b_scale[pipeline.stage], scales + int64_t(step) * SCALE_TILE_BYTES,
                    SCALE_TILE_BYTES, full);
      tma_load(shared.b[pipeline.stage], b, {0, work.column, 64 * step}, full, policy);
    }
  });
}

// A consumer's 32 values and scale from each of its two columns of B, for one step.
struct BFragments {
  int scale_place, place[2], steps_inside, zero;
  PipelineState<B_STAGES> pipeline;
  uint4 values[2][2];
  uint32_t stored[2];

  DEVICE BFragments(int k) {
    const int t = threadIdx.x % 4, column = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    scale_place = kept(scale_row_in_tile(column) + t);
    place[0] = kept(place_in_tile(column, 2 * t)), place[1] = kept(place[0] ^ 16);
    steps_inside = kept((k - BLOCK * t + 127) / 128), zero = kept(k % BLOCK);
  }

  DEVICE void load(Shared& shared) {
    mbarrier_wait(&shared.b_full[pipeline.stage], pipeline.parity);
#pragma unroll
    for (int i = 0; i < 2; i++) {
      stored[i] = shared.b_scale[pipeline.stage][scale_place + scale_row_in_tile(8 * i)];
#pragma unroll
      for (int half = 0; half < 2; half++)
        values[half][i] = *reinterpret_cast<const uint4*>(shared.b[pipeline.stage] + place[half] +
                                                          8 * i * ROW_BYTES);
    }
  }

  // An arrival can overtake loads from shared memory, so this one depends on all their values.
  DEVICE void release(Shared& shared) {
    const uint32_t loaded =
        stored[0] | stored[1] | values[0][0].x | values[0][1].x | values[1][0].x | values[1][1].x;
    __syncwarp();
    if (threadIdx.x % 32 == (loaded & zero)) mbarrier_arrive(&shared.b_empty[pipeline.stage]);
    pipeline.advance();
  }

  DEVICE uint32_t factor(int i, int step) const {  // the padding may be NaN
    return scale_factor(WHOLE_STEPS || step < steps_inside ? stored[i] : 0);
  }
};

DEVICE void multiply(Sums& sum, Shared& shared, PipelineState<A_STAGES>& pipeline,
                     BFragments& fragments, WorkTile work) {
  const int lane = threadIdx.x % 32;
  const auto release = [&](int stage) {
    if (MULTICAST > 1 && lane < MULTICAST)
      mbarrier_arrive_peer(&shared.a_empty[stage], MULTICAST * k_split() + lane);
    if (MULTICAST == 1 && lane == 0) mbarrier_arrive(&shared.a_empty[stage]);
  };
  uint32_t operand[2][4][4];
  int in_use = -1;  // the stage of A that products may still be reading
  fragments.load(shared);
  fragments.release(shared);
#pragma unroll 1
  for (int step = work.first_step; step < work.end_step; step++) {
    const uint32_t factor[2] = {fragments.factor(0, step), fragments.factor(1, step)};
#pragma unroll
    for (int half = 0; half < 2; half++, pipeline.advance()) {
      dequantize_b_fragments(operand[half], fragments.values[half], factor);
      const bool reload = half == 1 && step + 1 < work.end_step;
      if (reload) fragments.load(shared);
      const uint64_t rows = tile_descriptor(shared.a[pipeline.stage]);
      mbarrier_wait(&shared.a_full[pipeline.stage], pipeline.parity);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < 4; i++) wgmma_bf16(sum, operand[half][i], rows + 2 * i);
      wgmma_commit();
      if (reload) fragments.release(shared);
      wgmma_wait<1>();
      if (half == 1 || in_use >= 0) release(in_use);
      in_use = pipeline.stage;
    }
  }
  wgmma_wait();
  pin_registers(sum);
  release(in_use);
}

#if SPLIT_K > 1
// Completes the sums of the strips that this block owns.
DEVICE void reduce_split_k(Sums& sum, Shared& shared) {
  const int part = k_split();
#pragma unroll
  for (int i = 0; i < 2 * STRIPS; i++) {
    const int owner = i / 2 % SPLIT_K;
    if (owner != part)
      store_async(&shared.partial_sums[part - (part > owner)][i / 2 / SPLIT_K][i % 2][threadIdx.x],
                  owner * MULTICAST + blockIdx.x % MULTICAST,
                  make_float4(sum[4 * i], sum[4 * i + 1], sum[4 * i + 2], sum[4 * i + 3]),
                  &shared.partial_sums_full);
  }
  mbarrier_wait(&shared.partial_sums_full, 0);
#pragma unroll
  for (int i = 0; i < 2 * STRIPS; i++)
#pragma unroll
    for (int peer = 0; peer < SPLIT_K - 1; peer++)
      if (owns(i / 2)) {
        const float4 more = shared.partial_sums[peer][i / 2 / SPLIT_K][i % 2][threadIdx.x];
        sum[4 * i] += more.x, sum[4 * i + 1] += more.y;
        sum[4 * i + 2] += more.z, sum[4 * i + 3] += more.w;
      }
}
#endif

// A split has only one work tile, so its results can take the place of A.
DEVICE uint8_t* results_of(Shared& shared, int group) {
#if SPLIT_K == 1
  return shared.results[group];
#else
  return shared.a[group];
#endif
}

DEVICE void transpose_results(const Sums& sum, uint8_t* tile) {
  const int warp = threadIdx.x % 128 / 32, lane = threadIdx.x % 32;
  tile += place_in_tile(lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2);
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++) {
    const float* s = &sum[8 * strip];
    const uint32_t pairs[4] = {pack_output(s[0], s[1]), pack_output(s[2], s[3]),
                               pack_output(s[4], s[5]), pack_output(s[6], s[7])};
    if (owns(strip)) stmatrix_trans(tile + 16 * strip * ROW_BYTES, pairs);
  }
}

DEVICE void consume(Shared& shared, TileScheduler scheduler, uint16_t* out, int m, int k) {
  const int group = threadIdx.x / 128, thread = threadIdx.x % 128;
  uint8_t* tile = results_of(shared, group);
  PipelineState<A_STAGES> pipeline;
  BFragments fragments(k);
  uint32_t parity = 0;
  scheduler.for_each([&](WorkTile work) {
    Sums sum = {};
    multiply(sum, shared, pipeline, fragments, work);
#if SPLIT_K > 1
    reduce_split_k(sum, shared);
#endif
    if (BULK_OUTPUT) {
      mbarrier_wait(&shared.results_empty[group], parity ^= 1);
      transpose_results(sum, tile);
      __syncwarp();
      if (thread % 32 == 0) mbarrier_arrive(&shared.results_full[group]);
    } else {
      barrier_sync(EPILOGUE_BARRIER, CONSUMERS);
      transpose_results(sum, tile);
      barrier_sync(EPILOGUE_BARRIER, CONSUMERS);
      const int first_row = work.row_tile * TILE_M, rows = min(TILE_M, m - first_row);
      const int column = work.column + 64 * group + thread % 8 * 8;
#pragma unroll 1
      for (int row = 16 * k_split() + thread / 8; row < rows; row += 16 * SPLIT_K)
        store_results(out + int64_t(first_row + row) * scheduler.n, column, scheduler.n,
                      *reinterpret_cast<const uint4*>(tile + place_in_tile(row, thread % 8)));
    }
  });
}

// Sends the results on their way while the consumers begin their next work tile.
DEVICE void send_results(Shared& shared, TileScheduler scheduler, const TensorMap& out) {
  uint32_t parity = 0;
  scheduler.for_each([&](WorkTile work) {
    for (int group = 0; group < 2; group++) {
      mbarrier_wait(&shared.results_full[group], parity);
      fence_proxy_async();
#pragma unroll 1
      for (int row = 0; row < TILE_M; row += BOX_ROWS) {
        tma_store(out, {0, work.row_tile * TILE_M + row, work.column + 64 * group},
                  results_of(shared, group) + row * ROW_BYTES);
        if (!work.is_last) tma_store_wait_read();  // or the operands would queue behind them all
      }
    }
    tma_store_wait_read();
    for (int group = 0; group < 2; group++) mbarrier_arrive(&shared.results_empty[group]);
    parity ^= 1;
  });
}

DEVICE void init_barriers(Shared& shared) {
  const int i = threadIdx.x;
  if (i < A_STAGES) {
    mbarrier_init(&shared.a_full[i], 1);
    mbarrier_init(&shared.a_empty[i], MULTICAST * CONSUMERS / 32);
  }
  if (i < B_STAGES) {
    mbarrier_init(&shared.b_full[i], 1);
    mbarrier_init(&shared.b_empty[i], CONSUMERS / 32);
  }
  if (i < 2) {
    mbarrier_init(&shared.results_full[i], 4);
    mbarrier_init(&shared.results_empty[i], 1);
  }
  if (SPLIT_K > 1 && i == 0) {
    const int strips = ceil_div(STRIPS - k_split(), SPLIT_K);
    mbarrier_init(&shared.partial_sums_full, 1);
    mbarrier_arrive_expect_tx(&shared.partial_sums_full, (SPLIT_K - 1) * strips * 16 * TILE_N * 4);
  }
  if (i < 32) mbarrier_init_fence();
}

// Below the largest tile it leaves registers for dequantize_a.cu, and so can start beside that.
extern "C" __global__ void __launch_bounds__(TILE_M == 256 ? 384 : 512, 1)
    bf16_gemm(const __grid_constant__ TensorMap b, const __grid_constant__ TensorMap out_map,
              const uint8_t* a, const uint8_t* a_scale, const uint8_t* b_scale, uint8_t* tiles,
              uint16_t* out, int m, int n, int k, int early, int dequant_blocks, const int* lossy,
              int flag_count) {
  if (lossy && !any_lossy(lossy, flag_count)) return wait_for_previous_kernel();
  const TileScheduler scheduler{KBlocks(m, k), n, dequant_blocks};
  uint32_t* done = scheduler.k_blocks.counters(tiles);
  if (DEQUANTIZE_A && blockIdx.x < dequant_blocks)
    return dequantize_late_k_blocks(a, a_scale, tiles, done, m, k, early);

  DYNAMIC_SHARED(bytes);
  Shared& shared = *reinterpret_cast<Shared*>(align_for_tiles(bytes));
  const int role = threadIdx.x / 32 - CONSUMERS / 32;
  const bool elected = threadIdx.x % 32 == 0;
  if (elected && (role == LOAD_B || role == STORE_RESULTS))
    prefetch_map(role == LOAD_B ? b : out_map);
  init_barriers(shared);
  cluster_arrive_relaxed();
  __syncthreads();
  cluster_wait();

  if (role < 0) {
    raise_registers_to<TILE_M == 256 ? 208 : 152>();
    consume(shared, scheduler, out, m, k);
  } else {
    lower_registers_to<TILE_M == 256 ? 88 : 80>();
    if (role == LOAD_A) fetch_a(shared, scheduler, tiles, done, early);
    if (role == LOAD_B && elected) fetch_b(shared, scheduler, b, b_scale, k);
    if (role == STORE_RESULTS && elected && BULK_OUTPUT) send_results(shared, scheduler, out_map);
    if (role == DEQUANTIZE && DEQUANTIZE_A)
      dequantize_late_k_blocks(a, a_scale, tiles, done, m, k, early);
  }
  if (CLUSTER > 1) {  // a peer may still signal our barriers
    __syncwarp();
    cluster_arrive_relaxed();
    cluster_wait();
  }
}
