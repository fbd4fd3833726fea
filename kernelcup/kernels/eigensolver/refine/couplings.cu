// Measures how far approximate fp64 eigenvectors X are from exact, for one step of refinement. With
// S = XᵀAX and G = XᵀX, the coupling of vectors i and j is C = S − G·(λᵢ + λⱼ)/2: what would be off
// the diagonal of S if X were made orthogonal. A rotation by C/(λᵢ − λⱼ) removes it.
//
// Bound by memory. A warp takes a row of the lower triangle.
#include "angles.cuh"
#include "warp.cuh"

constexpr int WARPS = 8;

//   s       in, out  [batch, n, n]: S − diag(shifts)·G on entry. On exit, C is below the diagonal.
//   gram    in       [batch, n, n]: G
//   values  in       [batch, n]: λ, the Rayleigh quotients
//   norms   in       [batch]: ‖A‖ in the Frobenius norm
//   shifts  in       [batch, n]
//   first   out      [batch, n]: the first vector whose angle with this one is over LARGE_ANGLE, or
//                    this one
//   errors  out      [batch, n, 2]: the row's sums of squares of the couplings that a last step
//                    would leave, and of G − I
extern "C" __global__ void __launch_bounds__(32 * WARPS)
    couplings(double* __restrict__ s, const double* __restrict__ gram,
              const double* __restrict__ values, const double* __restrict__ norms,
              const double* __restrict__ shifts, int* __restrict__ first,
              double* __restrict__ errors, int64_t rows, int n) {
  const int64_t row = int64_t(blockIdx.x) * WARPS + threadIdx.x / 32;
  if (row >= rows) return;
  const int i = row % n, lane = threadIdx.x % 32;
  const Angles angles(norms[row / n], n);
  s += row * n, gram += row * n, values += row - i;
  double left = 0, defect = lane ? 0 : (gram[i] - 1) * (gram[i] - 1);
  int linked = i;
#pragma unroll 4
  for (int j = lane; j < i; j += 32) {
    const double coupling = s[j] + gram[j] * (shifts[row] - (values[i] + values[j]) / 2);
    s[j] = coupling;
    defect += 2 * gram[j] * gram[j];
    if (angles.is_noise(coupling, values[i], values[j])) continue;
    const double gap = fabs(values[i] - values[j]);
    if (fabs(coupling) >= angles.last * gap) left += 2 * coupling * coupling;
    if (fabs(coupling) >= LARGE_ANGLE * gap) linked = min(linked, j);
  }
  left = warp_sum(left), defect = warp_sum(defect), linked = warp_min(linked);
  if (lane == 0) first[row] = linked, errors[2 * row] = left, errors[2 * row + 1] = defect;
}
