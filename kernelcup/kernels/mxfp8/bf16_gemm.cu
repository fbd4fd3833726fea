// MXFP8 GEMM on Hopper's bf16 tensor cores, right for any scales. B is read once, as e4m3.
//
// wgmma takes only its first operand from registers, so the kernel computes the transpose: each
// consumer warpgroup widens 64 columns of B in registers while its previous products run, and
// multiplies them by a tile of A that widen.cu has prepared. One more warpgroup fills two
// rings: one warp fetches A by bulk copies, and three fetch B and its scales by cp.async.
// Where there are fewer tiles than SMs, the blocks of a cluster split K. The sums pass through
// shared memory in any case, to be transposed, and each block adds up a share of the rows.
//
// Given refusals, it runs only where the fold was refused.
#include "cluster.cuh"
#include "registers.cuh"
#include "tiles.cuh"
#include "wgmma.cuh"

#ifndef TILE_M
#define TILE_M 128
#endif
#ifndef TILE_N
#define TILE_N 128
#endif
#ifndef A_STAGES
#define A_STAGES 6  // 64 values deep
#endif
#ifndef B_STAGES
#define B_STAGES 7  // 128 values deep
#endif

constexpr int CONSUMERS = 2 * TILE_N, PRODUCERS = 128, B_PRODUCERS = 96;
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
      uint8_t a[A_STAGES][TILE_M * ROW_BYTES];
      uint4 b[B_STAGES][TILE_N]
             [8];  // odd columns have their halves swapped, to miss the others' banks
      uint8_t b_scale[B_STAGES][TILE_N][4];
    };
    float sums[TILE_M][PITCH];
  };
  uint64_t a_full[A_STAGES], a_empty[A_STAGES], b_full[B_STAGES], b_empty[B_STAGES];
};

struct Rings {
  Ring<A_STAGES> a;
  Ring<B_STAGES> b;
};

// This block's part of a tile, in steps of 128 values.
struct Job {
  int row, column, first_step, end_step;
};

template <typename Work>
DEVICE void for_each_job(int m, int n, int k, Work work) {
  const int split = cluster_size(), rank = cluster_rank(), steps = ceil_div(k, 128);
  const int rows = ceil_div(m, TILE_M), columns = ceil_div(n, TILE_N);
  for (int index = blockIdx.x / split; index < rows * columns; index += gridDim.x / split) {
    const int2 tile = tile_position<8>(index, rows, columns);
    work(Job{tile.x * TILE_M, tile.y * TILE_N, steps * rank / split, steps * (rank + 1) / split});
    // The sums are read, so the stages may take their place again.
    fence_proxy_async();
    cluster_arrive_relaxed();
    cluster_wait();
  }
}

DEVICE void fetch_a(Shared& shared, Ring<A_STAGES>& ring, Job job, const uint8_t* tiles, int k) {
  constexpr int BYTES = sizeof shared.a[0];
  tiles += (int64_t(job.row / TILE_M) * ceil_div(k, 128) + job.first_step) * 2 * BYTES;
  wait_for_previous_kernel();
#pragma unroll 1
  for (int i = 2 * job.first_step; i < 2 * job.end_step; i++, tiles += BYTES, ring.advance()) {
    mbarrier_wait(&shared.a_empty[ring.stage], ring.parity ^ 1);
    mbarrier_arrive_expect_tx(&shared.a_full[ring.stage], BYTES);
    cp_async_bulk(shared.a[ring.stage], tiles, BYTES, &shared.a_full[ring.stage]);
  }
}

// B was complete before widen.cu began, so this need not wait for that kernel.
DEVICE void fetch_b(Shared& shared, Ring<B_STAGES>& ring, Job job, const uint8_t* b,
                    const uint8_t* b_scale, int n, int k, uint64_t policy) {
  constexpr int AT_ONCE = B_PRODUCERS / 8;
  const int thread = threadIdx.x - CONSUMERS, column = thread / 8, chunk = thread % 8;
  const int columns_left = n - job.column - column;
  b += int64_t(job.column + column) * k + 128 * job.first_step + 16 * chunk;
  const uint8_t* scales[(TILE_N + B_PRODUCERS - 1) / B_PRODUCERS];
#pragma unroll
  for (int i = 0; i < TILE_N; i += B_PRODUCERS)
    scales[i / B_PRODUCERS] = b_scale + scale_row_offset(min(job.column + i + thread, n - 1), k);

#pragma unroll 1
  for (int step = job.first_step; step < job.end_step; step++, b += 128, ring.advance()) {
    const int wanted = 128 * step + 16 * chunk < k ? columns_left : 0;
    mbarrier_wait(&shared.b_empty[ring.stage], ring.parity ^ 1);
#pragma unroll
    for (int i = 0; i < TILE_N; i += B_PRODUCERS)
      if (i + thread < TILE_N)
        cp_async4(shared.b_scale[ring.stage][i + thread],
                  scales[i / B_PRODUCERS] + int64_t(step) * SCALE_TILE_BYTES);
#pragma unroll
    for (int i = 0; i < TILE_N; i += AT_ONCE)
      if (i + AT_ONCE <= TILE_N || i + column < TILE_N)
        cp_async16_ahead(&shared.b[ring.stage][i + column][chunk ^ column % 2 * 4],
                         b + int64_t(i) * k, i < wanted, policy);
    cp_async_arrive(&shared.b_full[ring.stage]);
  }
}

// Leaves the block's sums in shared memory.
DEVICE void consume(Shared& shared, Rings& rings, Job job, int k) {
  const int t = threadIdx.x % 4, column = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  const bool speaker = threadIdx.x % 32 == 0;
  float sum[PARTS][WIDTH / 2] = {};
  uint32_t operand[2][4][4];
  int in_use = -1;  // the stage of A that products may still be reading
#pragma unroll 1
  for (int step = job.first_step; step < job.end_step; step++, rings.b.advance()) {
    mbarrier_wait(&shared.b_full[rings.b.stage], rings.b.parity);
    uint4 piece[2][2];
    uint32_t factor[2][2];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int half = i / 2, mine = column + i % 2 * 8;
      piece[half][i % 2] = shared.b[rings.b.stage][mine][(4 * half + t) ^ column % 2 * 4];
      const uint32_t scale = scale_factor(shared.b_scale[rings.b.stage][mine][2 * half + t / 2]);
      factor[half][i % 2] = 128 * step + 64 * half + 16 * t < k ? scale : 0;  // padding may be NaN
    }
#pragma unroll
    for (int half = 0; half < 2; half++, rings.a.advance()) {
      widen_rows(operand[half], piece[half], factor[half]);
      const uint64_t rows = tile_descriptor(shared.a[rings.a.stage]);
      mbarrier_wait(&shared.a_full[rings.a.stage], rings.a.parity);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < 4; i++)
#pragma unroll
        for (int part = 0; part < PARTS; part++)
          wgmma_bf16(sum[part], operand[half][i], rows + (part * WIDTH * ROW_BYTES + 32 * i) / 16);
      wgmma_commit();
      wgmma_wait<1>();
      if (speaker && in_use >= 0) mbarrier_arrive(&shared.a_empty[in_use]);
      in_use = rings.a.stage;
    }
    if (speaker) mbarrier_arrive(&shared.b_empty[rings.b.stage]);
  }
  wgmma_wait();
  if (speaker) mbarrier_arrive(&shared.a_empty[in_use]);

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
#pragma unroll 2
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
  if (refusals && !fold_refused(refusals, refusal_count)) return wait_for_previous_kernel();
  DYNAMIC_SHARED(bytes);
  Shared& shared = *reinterpret_cast<Shared*>(align_for_tiles(bytes));
  if (threadIdx.x < A_STAGES) {
    mbarrier_init(&shared.a_full[threadIdx.x], 1);
    mbarrier_init(&shared.a_empty[threadIdx.x], CONSUMERS / 32);
  }
  if (threadIdx.x < B_STAGES) {
    mbarrier_init(&shared.b_full[threadIdx.x], B_PRODUCERS);
    mbarrier_init(&shared.b_empty[threadIdx.x], CONSUMERS / 32);
  }
  mbarrier_init_fence();
  __syncthreads();

  Rings rings;
  if (threadIdx.x < CONSUMERS) {
    raise_registers_to<CONSUMER_REGISTERS>();
    for_each_job(m, n, k, [&](Job job) {
      consume(shared, rings, job, k);
      cluster_sync();
      store_tile(shared, out + int64_t(job.row) * n, min(TILE_M, m - job.row), job.column, n);
    });
  } else {
    lower_registers_to<PRODUCER_REGISTERS>();
    for_each_job(m, n, k, [&](Job job) {
      if (threadIdx.x < CONSUMERS + B_PRODUCERS)
        fetch_b(shared, rings.b, job, b, b_scale, n, k, l2_policy(m <= TILE_M));
      else if (threadIdx.x == CONSUMERS + B_PRODUCERS)
        fetch_a(shared, rings.a, job, a_tiles, k);
      __syncwarp();
      cluster_arrive_relaxed();
      cluster_wait();
    });
  }
}
