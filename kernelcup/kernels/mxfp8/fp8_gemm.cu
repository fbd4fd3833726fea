// The product of the operands that fold.cu has prepared, on Hopper's FP8 tensor cores.
//
// A persistent block computes 128×256 results at a time. One thread feeds a ring of stages by bulk
// copies; the two blocks of a cluster share their columns, and each fetches half for both. Two
// warpgroups take 64 rows each. FP8 products are summed with only about 14 bits, so after every 128
// values of K a warpgroup adds its partial sums into fp32 registers, while the other has the tensor
// cores. The factors of rows and columns are applied at the end.
//
// It does nothing where the fold was refused.
#include "cluster.cuh"
#include "registers.cuh"
#include "tiles.cuh"
#include "wgmma.cuh"

#ifndef STAGES
#define STAGES 4
#endif
#ifndef CLUSTER
#define CLUSTER 2
#endif
#ifndef BAND
#define BAND 8
#endif

constexpr int TILE_M = FOLDED_ROWS, TILE_N = 2 * FOLDED_ROWS, CONSUMER_WARPS = 8;

struct Shared {
  struct {
    uint8_t a[FOLDED_TILE_BYTES], b[2][FOLDED_TILE_BYTES];
  } stage[STAGES];
  float column_factor[2][TILE_N];  // one copy for each warpgroup
  uint64_t full[STAGES], empty[STAGES];
};

// Calls `work` with the first row and column of each of this block's tiles.
template <typename Work>
DEVICE void for_each_tile(int m, int n, Work work) {
  const int rows = ceil_div(m, CLUSTER * TILE_M), columns = ceil_div(n, TILE_N);
  for (int index = blockIdx.x / CLUSTER; index < rows * columns; index += gridDim.x / CLUSTER) {
    const int2 tile = tile_position<BAND>(index, rows, columns);
    work((tile.x * CLUSTER + blockIdx.x % CLUSTER) * TILE_M, tile.y * TILE_N);
  }
}

DEVICE void produce(Shared& shared, const uint8_t* tiles, int m, int padded_m, int n, int k_tiles) {
  const int64_t along_k = int64_t(k_tiles) * FOLDED_TILE_BYTES;
  const int rank = blockIdx.x % CLUSTER;
  Ring<STAGES> ring;
  for_each_tile(m, n, [&](int row, int column) {
    const uint8_t* a = tiles + row / FOLDED_ROWS * along_k;
    const uint8_t* b = tiles + (padded_m + column) / FOLDED_ROWS * along_k;
    for (int step = 0; step < k_tiles; step++, a += FOLDED_TILE_BYTES, b += FOLDED_TILE_BYTES) {
      auto& stage = shared.stage[ring.stage];
      uint64_t* full = &shared.full[ring.stage];
      mbarrier_wait(&shared.empty[ring.stage], ring.parity ^ 1);
      mbarrier_arrive_expect_tx(full, sizeof stage);
      cp_async_bulk(stage.a, a, FOLDED_TILE_BYTES, full);
      if (CLUSTER == 2) {
        cp_async_bulk_multicast(stage.b[rank], b + rank * along_k, FOLDED_TILE_BYTES, full, 0b11);
      } else {
        cp_async_bulk(stage.b[0], b, FOLDED_TILE_BYTES, full);
        cp_async_bulk(stage.b[1], b + along_k, FOLDED_TILE_BYTES, full);
      }
      ring.advance();
    }
  });
}

DEVICE void consume(Shared& shared, const float* factors, uint16_t* out, int m, int padded_m, int n,
                    int k_tiles) {
  // The shuffle tells the compiler that this is uniform, which keeps descriptors in its registers.
  const int group = __shfl_sync(FULL_WARP, threadIdx.x / 128, 0);
  const int thread = threadIdx.x % 128, lane = thread % 32, t = lane % 4;
  Ring<STAGES> ring;
  for_each_tile(m, n, [&](int first_row, int first_column) {
    const int row = first_row + 64 * group + thread / 32 * 16 + lane / 4;
    const float row_factor[2] = {factors[row], factors[row + 8]};
    const float2 two_columns =
        reinterpret_cast<const float2*>(factors + padded_m + first_column)[thread];

    float sum[2][64] = {}, partial[64];
#pragma unroll 1
    for (int step = 0; step < k_tiles; step++) {
      const auto& stage = shared.stage[ring.stage];
      const uint64_t a = tile_descriptor(stage.a + 64 * ROW_BYTES * group);
      mbarrier_wait(&shared.full[ring.stage], ring.parity);
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const uint64_t b = tile_descriptor(stage.b[half]);
        pin_registers(partial);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < 4; i++) wgmma_e4m3(partial, a + 2 * i, b + 2 * i, i > 0);
        wgmma_commit();
        wgmma_wait();
        pin_registers(partial);
        if (half == 1 && lane < CLUSTER) mbarrier_arrive_peer(&shared.empty[ring.stage], lane);
#pragma unroll
        for (int i = 0; i < 64; i++) sum[half][i] += partial[i];
      }
      ring.advance();
    }

    float* column_factor = shared.column_factor[group];
    barrier_sync(1 + group, 128);
    reinterpret_cast<float2*>(column_factor)[thread] = two_columns;
    barrier_sync(1 + group, 128);
#pragma unroll
    for (int run = 0; run < TILE_N / 32; run++) {
      const int column = 32 * run + 8 * t;
#pragma unroll
      for (int lower = 0; lower < 2; lower++) {
        Words<uint4> packed;
#pragma unroll
        for (int j = 0; j < 4; j++) {
          const float* pair = &sum[run / 4][16 * (run % 4) + 4 * j + 2 * lower];
          const float2 factor = *reinterpret_cast<const float2*>(column_factor + column + 2 * j);
          packed.word[j] = pack_output(pair[0] * (row_factor[lower] * factor.x),
                                       pair[1] * (row_factor[lower] * factor.y));
        }
        if (row + 8 * lower < m)
          store_results(out + int64_t(row + 8 * lower) * n, first_column + column, n, packed.value);
      }
    }
  });
}

extern "C" __global__ void __launch_bounds__(384, 1)
    fp8_gemm(const uint8_t* tiles, const float* factors, uint16_t* out, int m, int padded_m, int n,
             int k, const int* refusals, int refusal_count) {
  DYNAMIC_SHARED(bytes);
  Shared& shared = *reinterpret_cast<Shared*>(align_for_tiles(bytes));
  if (threadIdx.x < STAGES) {
    mbarrier_init(&shared.full[threadIdx.x], 1);
    mbarrier_init(&shared.empty[threadIdx.x], CLUSTER * CONSUMER_WARPS);
    mbarrier_init_fence();
  }
  cluster_sync();
  wait_for_previous_kernel();
  let_next_kernel_start();
  if (fold_refused(refusals, refusal_count)) return;

  if (threadIdx.x < 32 * CONSUMER_WARPS) {
    raise_registers_to<232>();
    consume(shared, factors, out, m, padded_m, n, ceil_div(k, 128));
  } else {
    lower_registers_to<40>();
    if (threadIdx.x == 32 * CONSUMER_WARPS)
      produce(shared, tiles, m, padded_m, n, ceil_div(k, 128));
    __syncwarp();
  }
  // The peer may still signal our barriers.
  cluster_arrive_relaxed();
  cluster_wait();
}
