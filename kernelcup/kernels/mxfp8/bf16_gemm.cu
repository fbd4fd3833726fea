// MXFP8 GEMM on Hopper's bf16 tensor cores, right for any scales. B is read once, as e4m3.
//
// wgmma takes only its first operand from registers, so the kernel computes the transpose: each
// warpgroup widens 64 columns of B in registers while its previous products run, and multiplies
// them by a tile of A that widen.cu has prepared. A thread copies its own pieces of B with cp.async
// and needs no barrier for them; thread 0 feeds the tiles of A and the scales through mbarriers.
// Where there are fewer tiles than SMs, the blocks of a cluster split K. The sums pass through
// shared memory in any case, to be transposed, and each block adds up a share of the rows.
//
// Given refusals, it runs only where the fold was refused.
#include "cluster.cuh"
#include "tiles.cuh"
#include "wgmma.cuh"

#ifndef TILE_M
#define TILE_M 128
#endif
#ifndef TILE_N
#define TILE_N 128
#endif
#ifndef STAGES
#define STAGES 8
#endif

constexpr int THREADS = 2 * TILE_N, WIDTH = TILE_M < 128 ? TILE_M : 128, PARTS = TILE_M / WIDTH;
// A stage is refilled two steps after its use, so thread 0 seldom waits for a slower warpgroup.
constexpr int LEAD = STAGES - 2;
constexpr int PITCH = TILE_N + 4;  // floats; spreads the transposing stores over all banks

struct Shared {
  union {
    struct {
      uint8_t a[STAGES][TILE_M * ROW_BYTES];
      uint4 b[STAGES][2][THREADS];
      uint8_t b_scale[STAGES][TILE_N / 128][SCALE_TILE_BYTES];
    };
    float sums[TILE_M][PITCH];
  };
  uint64_t full[STAGES], empty[STAGES];
};

// Each block of the cluster adds up and stores every `split`-th row.
DEVICE void store_tile(Shared& shared, uint16_t* out, int rows, int first_column, int n) {
  constexpr int ACROSS = TILE_N / 4, DOWN = THREADS / ACROSS, UNROLL = 4;
  const int split = cluster_size(), rank = cluster_rank(), column = threadIdx.x % ACROSS * 4;
  for (int first = (threadIdx.x / ACROSS * split + rank) * UNROLL; first < rows;
       first += DOWN * split * UNROLL) {
    float4 total[UNROLL] = {};
    for (int peer = 0; peer < split; peer++) {
      const float* sums = peer_pointer(&shared.sums[first][column], peer);
#pragma unroll
      for (int i = 0; i < UNROLL; i++) {
        const float4 part = *reinterpret_cast<const float4*>(sums + i * PITCH);
        total[i].x += part.x, total[i].y += part.y, total[i].z += part.z, total[i].w += part.w;
      }
    }
#pragma unroll
    for (int i = 0; i < UNROLL; i++)
      if (first + i < rows)
        store_results(
            out + int64_t(first + i) * n, first_column + column, n,
            make_uint2(pack_output(total[i].x, total[i].y), pack_output(total[i].z, total[i].w)));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    bf16_gemm(const uint8_t* a_tiles, const uint8_t* b, const uint8_t* b_scale, uint16_t* out,
              int m, int n, int k, const int* refusals, int refusal_count) {
  if (refusals) {
    wait_for_previous_kernel();
    if (!fold_refused(refusals, refusal_count)) return;
  }
  DYNAMIC_SHARED(bytes);
  Shared& shared = *reinterpret_cast<Shared*>(align_for_tiles(bytes));
  if (threadIdx.x < STAGES) {
    mbarrier_init(&shared.full[threadIdx.x], 1);
    mbarrier_init(&shared.empty[threadIdx.x], THREADS / 32);
    mbarrier_init_fence();
  }
  __syncthreads();

  const int t = threadIdx.x % 4, column_in_tile = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  const int split = cluster_size(), k_tiles = ceil_div(k, 128);
  const int first_step = 2 * (k_tiles * cluster_rank() / split);
  const int end_step = 2 * (k_tiles * (cluster_rank() + 1) / split);
  const int tiles_m = ceil_div(m, TILE_M), tiles_n = ceil_div(n, TILE_N);
  Ring<STAGES> filling, reading, releasing;

  for (int index = blockIdx.x / split; index < tiles_m * tiles_n; index += gridDim.x / split) {
    const int2 tile = tile_position<8>(index, tiles_m, tiles_n);
    const int column = tile.y * TILE_N + column_in_tile;
    const uint8_t* columns[2] = {b + int64_t(min(column, n - 1)) * k,
                                 b + int64_t(min(column + 8, n - 1)) * k};

    const auto fetch_b = [&](int step, int stage) {
      if (step < end_step) {
        const int at = 64 * step + 16 * t;
#pragma unroll
        for (int i = 0; i < 2; i++)
          cp_async16_ahead(&shared.b[stage][i][threadIdx.x], columns[i] + min(at, k - 16), at < k);
      }
      cp_async_commit();
    };
    const auto fetch_a = [&](int step) {
      if (step >= end_step) return;
      if (threadIdx.x == 0) {
        const int stage = filling.stage;
        mbarrier_wait(&shared.empty[stage], filling.parity ^ 1);
        mbarrier_arrive_expect_tx(&shared.full[stage],
                                  sizeof shared.a[0] + sizeof shared.b_scale[0]);
        cp_async_bulk(shared.a[stage],
                      a_tiles + (int64_t(tile.x) * 2 * k_tiles + step) * sizeof shared.a[0],
                      sizeof shared.a[0], &shared.full[stage]);
#pragma unroll
        for (int i = 0; i < TILE_N / 128; i++) {
          const int scale_row = min(tile.y * TILE_N + 128 * i, (n - 1) / 128 * 128);
          cp_async_bulk(
              shared.b_scale[stage][i],
              b_scale + scale_row_offset(scale_row, k) + int64_t(step / 2) * SCALE_TILE_BYTES,
              SCALE_TILE_BYTES, &shared.full[stage]);
        }
      }
      __syncwarp();
      filling.advance();
    };
    const auto widen_b = [&](uint32_t (&operand)[4][4], int step) {
      cp_async_wait<LEAD - 1>();
      mbarrier_wait(&shared.full[reading.stage], reading.parity);
      const uint8_t* scale = shared.b_scale[reading.stage][column_in_tile / 128] +
                             scale_row_in_tile(column_in_tile) + step % 2 * 2 + t / 2;
      const bool inside = 64 * step + 16 * t < k;  // the padding may hold NaN
      const auto& pieces = shared.b[reading.stage];
      widen_rows(operand, {pieces[0][threadIdx.x], pieces[1][threadIdx.x]},
                 {inside ? scale[0] : 0u, inside ? scale[scale_row_in_tile(8)] : 0u});
    };
    const auto release = [&] {
      if (threadIdx.x % 32 == 0) mbarrier_arrive(&shared.empty[releasing.stage]);
      releasing.advance();
    };

    // B was complete before widen.cu began, so its first steps need not wait for that kernel.
    for (int i = 0; i < LEAD; i++) fetch_b(first_step + i, (filling.stage + i) % STAGES);
    wait_for_previous_kernel();
    for (int i = 0; i < LEAD; i++) fetch_a(first_step + i);

    float sum[PARTS][WIDTH / 2] = {};
    uint32_t operand[2][4][4];
#pragma unroll 1
    for (int even = first_step; even < end_step; even += 2) {
#pragma unroll
      for (int odd = 0; odd < 2; odd++) {
        const int step = even + odd;
        widen_b(operand[odd], step);
        const uint64_t rows = tile_descriptor(shared.a[reading.stage]);
        reading.advance();
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < 4; i++)
#pragma unroll
          for (int part = 0; part < PARTS; part++)
            wgmma_bf16(sum[part], operand[odd][i], rows + (part * WIDTH * ROW_BYTES + 32 * i) / 16);
        wgmma_commit();
        fetch_b(step + LEAD, filling.stage);
        wgmma_wait<1>();
        if (step > first_step) release();
        fetch_a(step + LEAD);
      }
    }
    wgmma_wait();
    release();

    __syncthreads();  // the sums take the stages' place
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
      pin_registers(sum[part]);
#pragma unroll
      for (int i = 0; i < WIDTH / 2; i++)
        shared.sums[part * WIDTH + i / 4 * 8 + 2 * t + i % 2][column_in_tile + i / 2 % 2 * 8] =
            sum[part][i];
    }
    cluster_sync();
    store_tile(shared, out + int64_t(tile.x) * TILE_M * n, min(TILE_M, m - tile.x * TILE_M),
               tile.y * TILE_N, n);
    fence_proxy_async();
    cluster_arrive_relaxed();
    cluster_wait();
  }
}
