// One step of multiplying out fp32 block reflectors, last first, from the identity. LAPACK: orgtr.
//
// It subtracts one panel from Q and projects Q on the panel before. A CTA takes a slab of Q's
// columns and a share of its rows, so that one matrix can fill the card. It leaves only a term of
// the projection, and the next launch adds those up.
#include "coherent.cuh"
#include "hints.cuh"
#include "larfb_f32.cuh"
#include "registers.cuh"

constexpr int STAGES = MOST_TILES < 8 ? MOST_TILES : 8;

struct SharedStorage {
  Tile tiles[STAGES];
  uint64_t full[STAGES], empty[STAGES];
};

// A slab's projection, as each thread's accumulators.
typedef float4 Term[PANEL / 8][32 * CONSUMER_WARPS];

DEVICE void sum_terms(float (&sums)[PANEL / 2], const Term* terms, int count) {
#pragma unroll 1
  for (int i = 0; i < count; ++i)
#pragma unroll
    for (int j = 0; j < PANEL / 8; ++j) {
      const float4 x = load_l2(&terms[i][j][threadIdx.x]);
      sums[4 * j] += x.x, sums[4 * j + 1] += x.y, sums[4 * j + 2] += x.z, sums[4 * j + 3] += x.w;
    }
}

// Calls visit(i, address) for a thread's accumulators of a tile, which is stored transposed.
template <typename Visit>
DEVICE void each_element(float* first, int stride, int rows, Visit visit) {
#pragma unroll
  for (int i = 0; i < TILE / 2; ++i) {
    if (i % 4 == 0) first = opaque(first + (i ? 8 * stride : 0));
    if (i / 16 * 32 < rows) visit(i, first + i % 2 * stride + i / 2 % 2 * 8);
  }
}

// The grid is (shares, slabs, batch), for the slabs from max(panel, 0) on. The last `panel` is −1.
//   v, u       in       as in larfb_f32.cu
//   q          in, out  [batch, padded, padded], row-major, written from that slab's corner on
//   old_terms  in       [batch, slabs after `panel`, old_shares]
//   new_terms  out      [batch, slabs, shares]
extern "C" __global__ void __launch_bounds__(384, 1)
    orgtr(const __grid_constant__ TensorMap v, const __grid_constant__ TensorMap u, float* q,
          const Term* old_terms, Term* new_terms, int old_shares, int panel, int padded) {
  DYNAMIC_SHARED(memory);
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(align_for_tiles(memory));
  TilePipeline<STAGES> pipeline{{shared.full, shared.empty}, shared.tiles};
  pipeline.init();
  mbarrier_init_fence();
  __syncthreads();
  const int matrix = blockIdx.z, slab = max(panel, 0) + blockIdx.y;
  const int first = max(panel, 0) * PANEL + blockIdx.x * TILE, old = (panel + 1) * PANEL;
  const bool is_old = slab > panel;  // Outside the old square, Q is still the identity.

  if (warp_index() >= CONSUMER_WARPS) {
    lower_registers_to<24>();
    if (!copies_for(CONSUMER_WARPS)) return;
    wait_for_previous_kernel();
    for (int top = first; top < padded; top += gridDim.x * TILE) {
      for (int half = 0; half < 2 && is_old && top >= old; ++half)
        pipeline.load(u, {2 * matrix + half, old, top});
      for (int part = 0; part < 2 && panel >= 0; ++part)
        pipeline.load(v, {matrix, panel * PANEL, 2 * top + part * TILE});
    }
    return;
  }
  raise_registers_to<240>();
  wait_for_previous_kernel();
  SplitRows<PANEL> weights;
  {
    const int old_slab = matrix * (gridDim.y - (panel >= 0)) + slab - panel - 1;
    float sums[PANEL / 2] = {};
    if (is_old) sum_terms(sums, old_terms + old_slab * old_shares, old_shares);
    weights.assign(sums, -1 / SPLIT_SCALE);
  }
  const int column = slab * PANEL + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  q += int64_t(matrix) * padded * padded;
  float projection[PANEL / 2] = {};
#pragma unroll 1
  for (int top = first; top < padded; top += gridDim.x * TILE) {
    const int next_row = top + gridDim.x * TILE + threadIdx.x / 4;
    const int line = slab * PANEL + threadIdx.x % 4 * 32;
    if (is_old && max(next_row, line) < padded) prefetch_l2(q + next_row * padded + line);
    float y[TILE / 2];
    const int row = top + threadIdx.x % 4 * 2, rows = column < padded ? padded - top : 0;
#pragma unroll
    for (int i = 0; i < TILE / 2; ++i) y[i] = column - row == i / 4 * 8 + i % 2 - i / 2 % 2 * 8;
    if (is_old && top >= old) {
      each_element(q + row * padded + column, padded, rows,
                   [&](int i, float* x) { y[i] = load_l2(x); });
      subtract(pipeline, y, weights, [] {});
    }
    each_element(q + row * padded + column, padded, rows, [&](int i, float* x) { *x = y[i]; });
    if (panel >= 0) project(pipeline, projection, y);
  }
  let_next_kernel_start();
  Term& term = new_terms[(matrix * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x];
#pragma unroll
  for (int j = 0; j < PANEL / 8; ++j)
    term[j][threadIdx.x] = {projection[4 * j], projection[4 * j + 1], projection[4 * j + 2],
                            projection[4 * j + 3]};
}
