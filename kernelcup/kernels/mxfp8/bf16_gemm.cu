// MXFP8 GEMM on Hopper's bf16 tensor cores, right for any scales. B is read once, as e4m3.
//
// wgmma takes only its first operand from registers, so the kernel computes the transpose: each
// consumer warpgroup widens 64 columns of B in registers while its previous products run, and
// multiplies them by a tile of A that widen.cu has prepared. One more warpgroup fills a ring of
// stages, each 64 values deep: A by one bulk copy, B and its scales by cp.async.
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

constexpr int CONSUMERS = 2 * TILE_N, PRODUCERS = 128;
constexpr int WIDTH = TILE_M < 128 ? TILE_M : 128, PARTS = TILE_M / WIDTH;
constexpr int PITCH = TILE_N + 4;  // floats; spreads the transposing stores over all banks
constexpr int PRODUCER_REGISTERS = 56;
constexpr int CONSUMER_REGISTERS =
    (65536 / (CONSUMERS + PRODUCERS) / 8 * 8 * (CONSUMERS + PRODUCERS) -
     PRODUCERS * PRODUCER_REGISTERS) /
    CONSUMERS / 8 * 8;

struct Shared {
  union {
    struct {
      uint8_t a[STAGES][TILE_M * ROW_BYTES];
      uint4 b[STAGES][TILE_N][4];
      uint8_t b_scale[STAGES][TILE_N][4];
    };
    float sums[TILE_M][PITCH];
  };
  uint64_t full[STAGES], empty[STAGES];
};

// This block's part of a tile. Steps are 64 values deep, and come in pairs.
struct Job {
  int row, column, first_step, end_step;
};

template <typename Work>
DEVICE void for_each_job(int m, int n, int k, Work work) {
  const int split = cluster_size(), rank = cluster_rank(), pairs = ceil_div(k, 128);
  const int rows = ceil_div(m, TILE_M), columns = ceil_div(n, TILE_N);
  for (int index = blockIdx.x / split; index < rows * columns; index += gridDim.x / split) {
    const int2 tile = tile_position<8>(index, rows, columns);
    work(Job{tile.x * TILE_M, tile.y * TILE_N, 2 * (pairs * rank / split),
             2 * (pairs * (rank + 1) / split)});
    // The sums are read, so the stages may take their place again.
    fence_proxy_async();
    cluster_arrive_relaxed();
    cluster_wait();
  }
}

DEVICE void produce(Shared& shared, Ring<STAGES>& ring, Job job, const uint8_t* a_tiles,
                    const uint8_t* b, const uint8_t* b_scale, int n, int k) {
  const int thread = threadIdx.x - CONSUMERS, t = thread % 4;
  const uint8_t* a = a_tiles + int64_t(job.row) * 2 * ceil_div(k, 128) * ROW_BYTES;
  b += int64_t(job.column + thread / 4) * k + 16 * t;
  const int columns_left = n - job.column - thread / 4;
  const uint8_t* scales[(TILE_N + PRODUCERS - 1) / PRODUCERS];
#pragma unroll
  for (int i = 0; i < TILE_N; i += PRODUCERS)
    scales[i / PRODUCERS] = b_scale + scale_row_offset(min(job.column + i + thread, n - 1), k);

  // B was complete before widen.cu began, so its first steps need not wait for that kernel.
  const int early = min(STAGES, job.end_step - job.first_step);
  Ring<STAGES> ring_of_a = ring;
  int step_of_a = job.first_step;
#pragma unroll 1
  for (int step = job.first_step; step < job.end_step; step++) {
    mbarrier_wait(&shared.empty[ring.stage], ring.parity ^ 1);
#pragma unroll
    for (int i = 0; i < TILE_N; i += PRODUCERS / 4)
      cp_async16_ahead(&shared.b[ring.stage][i + thread / 4][t], b + int64_t(i) * k + 64 * step,
                       i < columns_left && 64 * step + 16 * t < k);
#pragma unroll
    for (int i = 0; i < TILE_N; i += PRODUCERS)
      if (i + thread < TILE_N)
        cp_async4(shared.b_scale[ring.stage][i + thread],
                  scales[i / PRODUCERS] + scale_block_offset(step / 2 * 4));
    cp_async_arrive(&shared.full[ring.stage]);
    ring.advance();

    if (thread == 0 && step + 1 >= job.first_step + early) {
      if (step_of_a == job.first_step) wait_for_previous_kernel();
#pragma unroll 1
      for (; step_of_a <= step; step_of_a++, ring_of_a.advance()) {
        uint64_t* full = &shared.full[ring_of_a.stage];
        mbarrier_arrive_expect_tx(full, sizeof shared.a[0]);
        cp_async_bulk(shared.a[ring_of_a.stage], a + step_of_a * sizeof shared.a[0],
                      sizeof shared.a[0], full);
      }
    }
    __syncwarp();
  }
}

// Leaves the block's sums in shared memory.
DEVICE void consume(Shared& shared, Ring<STAGES>& ring, Job job, int k) {
  const int t = threadIdx.x % 4, column = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  float sum[PARTS][WIDTH / 2] = {};
  uint32_t operand[2][4][4];
  uint64_t* in_use = nullptr;
  const auto release = [&] {
    if (in_use && threadIdx.x % 32 == 0) mbarrier_arrive(in_use);
  };
#pragma unroll 1
  for (int step = job.first_step; step < job.end_step; step += 2) {
#pragma unroll
    for (int odd = 0; odd < 2; odd++) {
      // The shuffle tells the compiler that this is uniform, which keeps descriptors in its
      // registers.
      const int stage = __shfl_sync(FULL_WARP, ring.stage, 0), block = 2 * odd + t / 2;
      const bool inside = 64 * (step + odd) + 16 * t < k;  // the padding may hold NaN
      mbarrier_wait(&shared.full[ring.stage], ring.parity);
      const auto& scale = shared.b_scale[stage];
      widen_rows(operand[odd], {shared.b[stage][column][t], shared.b[stage][column + 8][t]},
                 {inside ? scale[column][block] : 0u, inside ? scale[column + 8][block] : 0u});
      const uint64_t rows = tile_descriptor(shared.a[stage]);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < 4; i++)
#pragma unroll
        for (int part = 0; part < PARTS; part++)
          wgmma_bf16(sum[part], operand[odd][i], rows + (part * WIDTH * ROW_BYTES + 32 * i) / 16);
      wgmma_commit();
      wgmma_wait<1>();
      release();
      in_use = &shared.empty[stage];
      ring.advance();
    }
  }
  wgmma_wait();
  release();

  barrier_sync(1, CONSUMERS);  // the sums take the stages' place
#pragma unroll
  for (int part = 0; part < PARTS; part++) {
    pin_registers(sum[part]);
#pragma unroll
    for (int i = 0; i < WIDTH / 2; i++)
      shared.sums[part * WIDTH + i / 4 * 8 + 2 * t + i % 2][column + i / 2 % 2 * 8] = sum[part][i];
  }
}

// Each block of the cluster adds up and stores every `split`-th row.
DEVICE void store_tile(Shared& shared, uint16_t* out, int rows, int first_column, int n) {
  constexpr int ACROSS = TILE_N / 4, DOWN = CONSUMERS / ACROSS, UNROLL = 4;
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

extern "C" __global__ void __launch_bounds__(CONSUMERS + PRODUCERS, 1)
    bf16_gemm(const uint8_t* a_tiles, const uint8_t* b, const uint8_t* b_scale, uint16_t* out,
              int m, int n, int k, const int* refusals, int refusal_count) {
  if (refusals) {
    wait_for_previous_kernel();
    if (!fold_refused(refusals, refusal_count)) return;
  }
  DYNAMIC_SHARED(bytes);
  Shared& shared = *reinterpret_cast<Shared*>(align_for_tiles(bytes));
  if (threadIdx.x < STAGES) {
    mbarrier_init(&shared.full[threadIdx.x], PRODUCERS + 1);
    mbarrier_init(&shared.empty[threadIdx.x], CONSUMERS / 32);
    mbarrier_init_fence();
  }
  __syncthreads();

  Ring<STAGES> ring;
  if (threadIdx.x < CONSUMERS) {
    grow_registers<CONSUMER_REGISTERS>();
    for_each_job(m, n, k, [&](Job job) {
      consume(shared, ring, job, k);
      cluster_sync();
      store_tile(shared, out + int64_t(job.row) * n, min(TILE_M, m - job.row), job.column, n);
    });
  } else {
    shrink_registers<PRODUCER_REGISTERS>();
    for_each_job(m, n, k, [&](Job job) {
      produce(shared, ring, job, a_tiles, b, b_scale, n, k);
      cluster_sync();
    });
  }
}
