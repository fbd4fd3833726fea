// Joins leaves into blocks of up to SPAN rows: every level in one launch, in shared memory.
//
// A thread block takes SPAN rows and a thread takes an eigenpair. The loops read poles as
// broadcasts and spend one reciprocal on each, so the special-function units set the pace.
#include "join.cuh"

#ifndef SPAN
#define SPAN 512
#endif

// recipes: [matrix, level, RECIPE_ROWS, padded], of which this writes the first `own_levels`.
extern "C" __global__ void __launch_bounds__(SPAN, (HIGH ? 512 : 1024) / SPAN)
subtree(real* state, real* recipes, int padded, int levels, int own_levels, float negligible) {
  DYNAMIC_SHARED(memory);
  real* scratch = reinterpret_cast<real*>(memory);
  const int per_matrix = (padded + SPAN - 1) / SPAN;
  const int64_t matrix = blockIdx.x / per_matrix;
  const int row = blockIdx.x % per_matrix * SPAN + threadIdx.x;
  const bool idle = row >= padded;
  state += matrix * STATE_ROWS * padded;
  wait_for_previous_kernel();
  let_next_kernel_start();

  Eigenpair pair = idle ? Eigenpair{} : load_pair(state, padded, row);
#pragma unroll 1
  for (int level = 0; level < own_levels; ++level) {
    const int half = LEAF << level, start = row & -(2 * half);
    const Join join(scratch + start % SPAN, SPAN, min(2 * half, padded - start), half,
                    tear_at(state + COUPLING * padded, padded, row, half));
    Ingredient ingredient;
    const Mixture mixture =
        join_in_block<WIDE_CHUNK>(join, row - start, idle, negligible, pair, ingredient);
    if (idle) continue;
    real* recipe = recipes + (matrix * levels + level) * RECIPE_ROWS * padded + start;
    store_ingredient(recipe, padded, ingredient);
    store_mixture(recipe, padded, row - start, mixture);
  }
  if (!idle) store_pair(state, padded, row, pair);
}
