// Sorts each matrix's eigenvalues, and tells the last laed3.cu in which order to write the vectors.
// LAPACK: lasrt.
//
// Each CTA copies all the values into shared memory, and a group of lanes ranks one of them by
// counting. The padding has stayed at the end through every merge, and stays there.
#include "laed1.cuh"

// A warp ranks 2^log_groups values.
//   state        in   [batch, STATE_ROWS, padded]
//   norm_bounds  in   [batch, 2], from leaves.cu: the first multiplies the values
//   values       out  [batch, n], ascending
//   ranks        out  [batch, padded]: where each eigenpair of the last merge goes
extern "C" __global__ void __launch_bounds__(256)
    lasrt(const real* state, const float* norm_bounds, int n, int padded, int log_groups,
          float* values, int* ranks) {
  DYNAMIC_SHARED(memory);
  real* key = reinterpret_cast<real*>(memory);
  const LaneGroup group = LaneGroup::one_of(log_groups);
  const int slice = blockDim.x / group.members, per_matrix = (padded + slice - 1) / slice;
  const int64_t matrix = blockIdx.x / per_matrix;
  const int row = blockIdx.x % per_matrix * slice + group.index();
  const real* value = state + (matrix * STATE_ROWS + VALUE) * padded;
  wait_for_previous_kernel();
  let_next_kernel_start();

#pragma unroll 4
  for (int k = threadIdx.x; k < padded; k += blockDim.x) key[k] = k < n ? value[k] : DEFLATED;
  __syncthreads();
  if (row >= padded) return;
  const int rank = rank_of<WIDE_CHUNK>(key, padded, 0, row, group).overall;
  if (group.member != 0) return;
  if (rank < n) values[matrix * n + rank] = float(key[row]) * norm_bounds[2 * matrix];
  ranks[matrix * padded + row] = rank;
}
