// The copy that cuSOLVER works in: each lower triangle by columns, with zeros for NaN and Inf.
//
// A thread takes an entry. A CTA has a 16×16 tile, so that its reads and writes fill their sectors.
#include "small/scalar.cuh"

constexpr int TILE = 16;

//   a       in       [batch, n, n], of which the lower triangle is read
//   work    out      [batch, n, n]: its transpose, with zeros for the rest
//   spoilt  in, out  [batch]: set for a matrix that is not finite
extern "C" __global__ void __launch_bounds__(TILE* TILE)
    finite_copy(const Scalar* __restrict__ a, Scalar* __restrict__ work, bool* spoilt, int n) {
  const int side = (n + TILE - 1) / TILE, tile = blockIdx.x % (side * side);
  const int64_t matrix = blockIdx.x / (side * side), origin = matrix * n;
  const int i = tile % side * TILE + threadIdx.x % TILE,
            j = tile / side * TILE + threadIdx.x / TILE;
  if (i >= n || j >= n) return;
  const Scalar entry = j <= i ? a[(origin + i) * n + j] : Scalar::of(0);
  if (!entry.is_finite()) spoilt[matrix] = true;
  work[(origin + j) * n + i] = entry.is_finite() ? entry : Scalar::of(0);
}
