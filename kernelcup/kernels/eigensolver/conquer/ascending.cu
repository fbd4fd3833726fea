// Sorts the eigenvalues of the whole matrix, and tells the last merge in which order to write.
//
// Each thread block copies all the values into shared memory, and a team of lanes ranks one of
// them by counting. The padding has stayed at the end through every join, and stays there.
#include "join.cuh"

extern "C" __global__ void __launch_bounds__(256)
ascending(const real* state, const float* units, int n, int padded, int log_teams, float* values,
          int* ranks) {
  DYNAMIC_SHARED(memory);
  real* key = reinterpret_cast<real*>(memory);
  const Team team = Team::one_of(log_teams);
  const int slice = blockDim.x / team.members, per_matrix = (padded + slice - 1) / slice;
  const int64_t matrix = blockIdx.x / per_matrix;
  const int row = blockIdx.x % per_matrix * slice + team.index();
  const real* value = state + (matrix * STATE_ROWS + VALUE) * padded;
  wait_for_previous_kernel();
  let_next_kernel_start();

#pragma unroll 4
  for (int k = threadIdx.x; k < padded; k += blockDim.x) key[k] = k < n ? value[k] : DEFLATED;
  __syncthreads();
  if (row >= padded) return;
  const int rank = rank_of<WIDE_CHUNK>(key, padded, 0, row, team).overall;
  if (team.member != 0) return;
  if (rank < n) values[matrix * n + rank] = float(key[row]) * units[2 * matrix];
  ranks[matrix * padded + row] = rank;
}
