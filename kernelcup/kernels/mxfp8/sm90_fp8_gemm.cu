// The product of the operands that requantize.cu has prepared, on Hopper's FP8 tensor cores.
//
//   tiles, factors  in   e4m3 tiles and row scales: A's rows, padded to `padded_m`, then Bᵀ's
//   out             out  [m, n]
//   lossy           in   requantize.cu's `flag_count` flags: do nothing if one is set
//
// A persistent block computes 128×256 results at a time. One thread feeds a pipeline by bulk
// copies; the two blocks of a cluster share their columns, and each multicasts half. Two consumer
// warpgroups take 64 rows each. FP8 products are summed with only about 14 bits, so after every 128
// values of K a warpgroup promotes its partial sums into fp32 registers, while the other has the
// tensor cores. The scales of rows and columns are applied in the epilogue.
#include "cluster.cuh"
#include "registers.cuh"
#include "tiles.cuh"
#include "wgmma.cuh"

constexpr int STAGES = 4, CLUSTER = 2, GROUP_M = 8;
constexpr int TILE_M = FP8_TILE_ROWS, TILE_N = 2 * FP8_TILE_ROWS, CONSUMER_WARPS = 8;
enum NamedBarrier { EPILOGUE_BARRIER = 1 };  // and the next: one for each consumer warpgroup

struct Shared {
  struct {
    uint8_t a[FP8_TILE_BYTES], b[2][FP8_TILE_BYTES];
  } stage[STAGES];
  float column_factor[2][TILE_N];  // one copy for each warpgroup
  uint64_t full[STAGES], empty[STAGES];
};
#ifdef SHARED_BYTES
static_assert(sizeof(Shared) + 1024 <= SHARED_BYTES, "the launcher must leave room to align tiles");
#endif

// Calls `work` with the first row and column of each of this block's tiles.
template <typename Work>
DEVICE void for_each_tile(int m, int n, Work work) {
  const int rows = ceil_div(m, CLUSTER * TILE_M), columns = ceil_div(n, TILE_N);
  for (int index = blockIdx.x / CLUSTER; index < rows * columns; index += gridDim.x / CLUSTER) {
    const int2 tile = tile_position<GROUP_M>(index, rows, columns);
    work((tile.x * CLUSTER + blockIdx.x % CLUSTER) * TILE_M, tile.y * TILE_N);
  }
}

DEVICE void produce(Shared& shared, const uint8_t* tiles, int m, int padded_m, int n, int k_tiles) {
  const int64_t along_k = int64_t(k_tiles) * FP8_TILE_BYTES;
  const int rank = blockIdx.x % CLUSTER;
  PipelineState<STAGES> pipeline;
  for_each_tile(m, n, [&](int row, int column) {
    const uint8_t* a = tiles + row / FP8_TILE_ROWS * along_k;
    const uint8_t* b = tiles + (padded_m + column) / FP8_TILE_ROWS * along_k;
    for (int step = 0; step < k_tiles; step++, a += FP8_TILE_BYTES, b += FP8_TILE_BYTES) {
      auto& stage = shared.stage[pipeline.stage];
      uint64_t* full = &shared.full[pipeline.stage];
      mbarrier_wait(&shared.empty[pipeline.stage], pipeline.parity ^ 1);
      mbarrier_arrive_expect_tx(full, sizeof stage);
      cp_async_bulk(stage.a, a, FP8_TILE_BYTES, full);
      cp_async_bulk_multicast(stage.b[rank], b + rank * along_k, FP8_TILE_BYTES, full, 0b11);
      pipeline.advance();
    }
  });
}

DEVICE void consume(Shared& shared, const float* factors, uint16_t* out, int m, int padded_m, int n,
                    int k_tiles) {
  // The shuffle tells the compiler that this is uniform, which keeps descriptors in its registers.
  const int group = __shfl_sync(FULL_WARP, threadIdx.x / 128, 0);
  const int thread = threadIdx.x % 128, lane = thread % 32, t = lane % 4;
  PipelineState<STAGES> pipeline;
  for_each_tile(m, n, [&](int first_row, int first_column) {
    const int row = first_row + 64 * group + thread / 32 * 16 + lane / 4;
    const float row_factor[2] = {factors[row], factors[row + 8]};
    const float2 two_columns =
        reinterpret_cast<const float2*>(factors + padded_m + first_column)[thread];

    float sum[2][64] = {}, partial[64];
#pragma unroll 1
    for (int step = 0; step < k_tiles; step++) {
      const auto& stage = shared.stage[pipeline.stage];
      const uint64_t a = tile_descriptor(stage.a + 64 * ROW_BYTES * group);
      mbarrier_wait(&shared.full[pipeline.stage], pipeline.parity);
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
        if (half == 1 && lane < CLUSTER) mbarrier_arrive_peer(&shared.empty[pipeline.stage], lane);
#pragma unroll
        for (int i = 0; i < 64; i++) sum[half][i] += partial[i];
      }
      pipeline.advance();
    }

    float* column_factor = shared.column_factor[group];
    barrier_sync(EPILOGUE_BARRIER + group, 128);
    reinterpret_cast<float2*>(column_factor)[thread] = two_columns;
    barrier_sync(EPILOGUE_BARRIER + group, 128);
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
             int k, const int* lossy, int flag_count) {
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
  if (any_lossy(lossy, flag_count)) return;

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
