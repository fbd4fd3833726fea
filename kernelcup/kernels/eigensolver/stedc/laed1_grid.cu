// One STEP (1 to 4) of the rank-one merges of one level, for blocks too large for one CTA. The end
// of the launch is the barrier. LAPACK: laed1, but for the eigenvector update.
//
// Each CTA copies the rows that the step reads into shared memory, and takes a slice of the
// eigenpairs. A warp holds 2^log_groups of them: the fewer the matrices, the more lanes for each.
#include "laed1.cuh"

#ifndef STEP
#define STEP 2
#endif
#ifndef STAGED
#define STAGED 1  // 0 leaves the rows of steps 2 to 4 in global memory, where they are too long
#endif

//   state           in, out  [batch, STATE_ROWS, padded]
//   all_generators  out      [batch, levels, GENERATOR_ROWS, padded], at `level`
//   scratch         in, out  [batch, SCRATCH_ROWS, padded], from step to step
//   negligible      in       a pole deflates if ρ·|z| is under this
extern "C" __global__ void __launch_bounds__(256)
    laed1_grid(real* state, real* all_generators, real* scratch, int padded, int levels, int level,
               int log_groups, float negligible) {
  DYNAMIC_SHARED(memory);
  real* shared = reinterpret_cast<real*>(memory);
  const LaneGroup group = LaneGroup::one_of(log_groups);
  const int slice = blockDim.x / group.members, per_matrix = (padded + slice - 1) / slice;
  const int64_t matrix = blockIdx.x / per_matrix;
  const int first_row = blockIdx.x % per_matrix * slice;
  const int row = first_row + group.index();
  const int half = LEAF << level, start = first_row & -(2 * half), position = row - start;
  const int size = min(2 * half, padded - start);
  state += matrix * STATE_ROWS * padded;
  real* generators = all_generators + (matrix * levels + level) * GENERATOR_ROWS * padded + start;
  wait_for_previous_kernel();
  let_next_kernel_start();

  Merge merge(scratch + matrix * SCRATCH_ROWS * padded + start, padded, size, half,
              beta_at(state + COUPLING * padded, padded, start, half));
  merge.is_last = level + 1 == levels;
  if (STEP == 1) {
    merge.key = shared;
#pragma unroll 4
    for (int k = threadIdx.x; k < size; k += blockDim.x)
      merge.key[k] = sort_key(merge, k, load_pair(state, padded, start + k), negligible);
  } else if (STAGED && !(ROUGH && (STEP == 3 || (STEP == 4 && merge.is_last)))) {
    merge.pole = stage(shared, merge.pole, size);
    if (STEP != 3) merge.weight = stage(shared + size, merge.weight, size);
    if (STEP == 3) merge.origin = stage(shared + size, merge.origin, size);
    if (STEP == 3) merge.shift = stage(shared + 2 * size, merge.shift, size);
    if (STEP == 4) merge.edge = stage(shared + 2 * size, merge.edge, size);
  }
  __syncthreads();
  if (row >= padded) return;

  if (STEP == 1)
    sort_and_deflate<WIDE_CHUNK>(merge, position, load_pair(state, padded, row), group);
  if (STEP == 2) solve_secular<WIDE_CHUNK>(merge, position, group, true);
  if (STEP == 3) {
    const OldGenerator old_generator = gu_eisenstat_weight<WIDE_CHUNK>(merge, position, group);
    if (group.member == 0) store_old_generator(generators, padded, old_generator);
  }
  if (STEP == 4) {
    Eigenpair pair;
    const NewGenerator new_generator = finish_pair<WIDE_CHUNK>(merge, position, group, pair);
    if (group.member != 0) return;
    store_new_generator(generators, padded, position, new_generator);
    store_pair(state, padded, row, pair);
  }
}
