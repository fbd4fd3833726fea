// Merges leaves into blocks of up to SPAN rows: every level in one launch, in shared memory.
// LAPACK: laed1, but for the eigenvector update.
//
// A CTA takes SPAN rows and a thread takes an eigenpair. The loops read poles as broadcasts and
// spend one reciprocal on each, so the special-function units set the pace. Where SMs would idle, a
// cluster takes the rows instead, and a group of lanes an eigenpair. Its CTAs send each other every
// result by st.async: the cluster's barrier would cost the whole gain.
#include "laed1.cuh"

#ifndef LOG_GROUPS
#define LOG_GROUPS 5  // a warp has 2^this eigenpairs
#endif

constexpr int SPAN = 512;
constexpr int MOST_THREADS = ((SPAN >> LOG_GROUPS) + CLUSTER_SIZE - 1) / CLUSTER_SIZE * 32;

// Takes the rows from `first` to `end`.
//   state           in, out  [batch, STATE_ROWS, padded]
//   all_generators  out      [batch, levels, GENERATOR_ROWS, padded], at the levels within a span
//   negligible      in       a pole deflates if ρ·|z| is under this
extern "C" __global__ void __launch_bounds__(MOST_THREADS, FP64 || CLUSTER_SIZE > 1 ? 1 : 2)
    laed1_block(real* state, real* all_generators, int padded, int first, int end, int levels,
                float negligible) {
  __shared__ __align__(16) real scratch[SCRATCH_ROWS * SPAN];
  __shared__ uint64_t arrived[4];
  const LaneGroup group = LaneGroup::one_of(LOG_GROUPS);
  const int per_matrix = (end - first + SPAN - 1) / SPAN, spans = blockIdx.x / CLUSTER_SIZE;
  const int64_t matrix = spans / per_matrix;
  // Warps are dealt out in turn, since deflation idles those at the end of a block.
  const int warp = threadIdx.x / 32 * CLUSTER_SIZE + blockIdx.x % CLUSTER_SIZE;
  const int in_span = warp * group.stride + threadIdx.x % group.stride;
  const int row = first + spans % per_matrix * SPAN + in_span;
  const bool idle = row >= padded || in_span >= SPAN, writes = !idle && group.member == 0;
  state += matrix * STATE_ROWS * padded;
  if constexpr (CLUSTER_SIZE > 1) {
    if (threadIdx.x < 4) mbarrier_init(arrived + threadIdx.x, 1);
    mbarrier_init_fence();
    cluster_sync();
    if (idle) return;
  }
  wait_for_previous_kernel();
  let_next_kernel_start();

  Eigenpair pair = idle ? Eigenpair{} : load_pair(state, padded, row);
#pragma unroll 1
  for (int level = 0; level < levels && LEAF << level < SPAN; ++level) {
    const int half = LEAF << level, start = row & -(2 * half);
    Merge merge(scratch + start % SPAN, SPAN, min(2 * half, padded - start), half,
                beta_at(state + COUPLING * padded, padded, row, half));
    merge.is_last = level + 1 == levels, merge.arrived = arrived;
    const auto barrier = [&](int step) {
      if constexpr (CLUSTER_SIZE == 1) return __syncthreads();
      const int pairs = min(SPAN, padded - (row - in_span));
      if (threadIdx.x == 0)
        mbarrier_arrive_expect_tx(arrived + step, pairs * published_bytes(step));
      mbarrier_wait(arrived + step, level % 2);
    };
    OldGenerator old_generator;
    const NewGenerator new_generator = merge_in_shared<WIDE_CHUNK>(
        merge, row - start, group, idle, negligible, pair, old_generator, barrier);
    if (!writes) continue;
    real* generators = all_generators + (matrix * levels + level) * GENERATOR_ROWS * padded + start;
    store_old_generator(generators, padded, old_generator);
    store_new_generator(generators, padded, row - start, new_generator);
  }
  if (writes) store_pair(state, padded, row, pair);
}
