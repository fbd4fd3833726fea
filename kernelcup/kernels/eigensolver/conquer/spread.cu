// One STEP (1 to 4) of a join that is too large for one thread block, or that would leave most of
// the card idle. The end of the launch is the barrier.
//
// Each thread block copies the rows that the step sweeps into shared memory, and takes a slice of
// the eigenpairs. A warp holds 2^log_teams of them: the fewer the matrices, the larger the teams.
#include "join.cuh"

#ifndef STEP
#define STEP 2
#endif

// scratch: [matrix, SCRATCH_ROWS, padded]
extern "C" __global__ void __launch_bounds__(256)
spread(real* state, real* recipes, real* scratch, int padded, int levels, int level, int log_teams,
       float negligible) {
  DYNAMIC_SHARED(memory);
  real* shared = reinterpret_cast<real*>(memory);
  const Team team = Team::one_of(log_teams);
  const int slice = blockDim.x / team.members, per_matrix = (padded + slice - 1) / slice;
  const int64_t matrix = blockIdx.x / per_matrix;
  const int first_row = blockIdx.x % per_matrix * slice;
  const int row = first_row + team.index();
  const int half = LEAF << level, start = first_row & -(2 * half), position = row - start;
  const int size = min(2 * half, padded - start);
  state += matrix * STATE_ROWS * padded;
  real* recipe = recipes + (matrix * levels + level) * RECIPE_ROWS * padded + start;
  wait_for_previous_kernel();
  let_next_kernel_start();

  Join join(scratch + matrix * SCRATCH_ROWS * padded + start, padded, size, half,
            tear_at(state + COUPLING * padded, padded, start, half));
  if (STEP == 1) {
    join.key = shared;
#pragma unroll 4
    for (int k = threadIdx.x; k < size; k += blockDim.x)
      join.key[k] = sort_key(join, k, load_pair(state, padded, start + k), negligible);
  } else {
    join.pole = stage(shared, join.pole, size);
    if (STEP != 3) join.weight = stage(shared + size, join.weight, size);
    if (STEP == 3) join.origin = stage(shared + size, join.origin, size);
    if (STEP == 3) join.shift = stage(shared + 2 * size, join.shift, size);
    if (STEP == 4) join.edge = stage(shared + 2 * size, join.edge, size);
  }
  __syncthreads();
  if (row >= padded) return;

  if (STEP == 1) place_pole<WIDE_CHUNK>(join, position, load_pair(state, padded, row), team);
  if (STEP == 2) place_root<WIDE_CHUNK>(join, position, team, true);
  if (STEP == 3) {
    const Ingredient ingredient = refit_weight<WIDE_CHUNK>(join, position, team);
    if (team.member == 0) store_ingredient(recipe, padded, ingredient);
  }
  if (STEP == 4) {
    Eigenpair pair;
    const Mixture mixture = finish_pair<WIDE_CHUNK>(join, position, team, pair);
    if (team.member != 0) return;
    store_mixture(recipe, padded, position, mixture);
    store_pair(state, padded, row, pair);
  }
}
