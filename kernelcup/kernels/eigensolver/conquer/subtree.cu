// Joins leaves into blocks of up to SPAN rows: every level in one launch, in shared memory.
//
// A thread block takes SPAN rows and a thread takes an eigenpair. The loops read poles as
// broadcasts and spend one reciprocal on each, so the special-function units set the pace. Where
// SMs would idle, a cluster takes the rows instead, and a team of lanes an eigenpair. Its
// blocks send each other every result by st.async: the cluster's barrier would cost the whole gain.
#include "join.cuh"

#ifndef LOG_TEAMS
#define LOG_TEAMS 5  // a warp has 2^this eigenpairs
#endif

constexpr int SPAN = 512;
constexpr int MOST_THREADS = ((SPAN >> LOG_TEAMS) + CLUSTER - 1) / CLUSTER * 32;

// recipes: [matrix, level, RECIPE_ROWS, padded], of which this writes the levels within a span, for
// the rows from `first` to `end`.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, HIGH || CLUSTER > 1 ? 1 : 2)
subtree(real* state, real* recipes, int padded, int first, int end, int levels, float negligible) {
  __shared__ __align__(16) real scratch[SCRATCH_ROWS * SPAN];
  __shared__ uint64_t arrived[4];
  const Team team = Team::one_of(LOG_TEAMS);
  const int per_matrix = (end - first + SPAN - 1) / SPAN, spans = blockIdx.x / CLUSTER;
  const int64_t matrix = spans / per_matrix;
  // Warps are dealt out in turn, since deflation idles those at the end of a block.
  const int warp = threadIdx.x / 32 * CLUSTER + blockIdx.x % CLUSTER;
  const int in_span = warp * team.stride + threadIdx.x % team.stride;
  const int row = first + spans % per_matrix * SPAN + in_span;
  const bool idle = row >= padded || in_span >= SPAN, writes = !idle && team.member == 0;
  state += matrix * STATE_ROWS * padded;
  if constexpr (CLUSTER > 1) {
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
    Join join(scratch + start % SPAN, SPAN, min(2 * half, padded - start), half,
                    tear_at(state + COUPLING * padded, padded, row, half));
    join.arrived = arrived;
    const auto barrier = [&](int step) {
      if constexpr (CLUSTER == 1) return __syncthreads();
      const int pairs = min(SPAN, padded - (row - in_span));
      if (threadIdx.x == 0)
        mbarrier_arrive_expect_tx(arrived + step, pairs * published_bytes(step));
      mbarrier_wait(arrived + step, level % 2);
    };
    Ingredient ingredient;
    const Mixture mixture = join_in_block<WIDE_CHUNK>(join, row - start, team, idle, negligible,
                                                      pair, ingredient, barrier);
    if (!writes) continue;
    real* recipe = recipes + (matrix * levels + level) * RECIPE_ROWS * padded + start;
    store_ingredient(recipe, padded, ingredient);
    store_mixture(recipe, padded, row - start, mixture);
  }
  if (writes) store_pair(state, padded, row, pair);
}
