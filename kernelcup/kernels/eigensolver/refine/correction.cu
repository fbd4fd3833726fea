// The matrix F of one step of refinement, Xᵀ ← Xᵀ + F·Xᵀ (Ogita and Aishima, 2018). Its symmetric
// part, (I − G)/2, restores orthogonality. Its antisymmetric part holds the angles C/(λᵢ − λⱼ),
// except within a cluster.
//
// Bound by memory. A CTA takes a 32×32 tile, so that its transposed reads share their cache lines.
#include "angles.cuh"

constexpr int TILE = 32, WARPS = 8;

// The first four arguments are as couplings.cu leaves them.
//   clusters  in   [batch, n]: a number that the vectors of a cluster share
//   settled   in   [batch]: whether to make only the rotations that need no next step
//   f         out  [batch, n, n]
extern "C" __global__ void __launch_bounds__(32 * WARPS)
    correction(const double* __restrict__ couplings, const double* __restrict__ gram,
               const double* __restrict__ values, const double* __restrict__ norms,
               const int64_t* __restrict__ clusters, const bool* __restrict__ settled,
               double* __restrict__ f, int n) {
  const int side = (n + TILE - 1) / TILE, tile = blockIdx.x % (side * side);
  const int64_t matrix = blockIdx.x / (side * side), origin = matrix * n * n;
  const int j = tile % side * TILE + threadIdx.x % 32;
  const Angles angles(norms[matrix], n);
  values += matrix * n, clusters += matrix * n;
#pragma unroll
  for (int step = 0; step < TILE; step += WARPS) {
    const int i = tile / side * TILE + step + threadIdx.x / 32;
    if (i >= n || j >= n) return;
    const int64_t lower = origin + max(i, j) * n + min(i, j);
    const double coupling = couplings[lower], gap = values[i] - values[j];
    const bool is_last = settled[matrix] || angles.is_noise(coupling, values[i], values[j]);
    const bool rotates = clusters[i] != clusters[j] &&
                         fabs(coupling) < (is_last ? angles.last : LARGE_ANGLE) * fabs(gap);
    f[origin + i * n + j] = ((i == j) - gram[lower]) / 2 + (rotates ? coupling / gap : 0);
  }
}
