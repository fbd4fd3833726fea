// Lists the matrices whose residuals, or whose error E = Q·L·Qᵀ − A, may be large.
//
// The rows of the residuals' sketch X = (AQ − QL)ᵀG estimate each residual. Q is orthogonal, so X
// has the singular values of EG. The largest is at least ‖E‖₂ times the length of Gᵀv, for the unit
// vector v that E stretches most. Gershgorin's discs of XᵀX bound it.
#include "../sketch/sketch.cuh"
#include "tile.cuh"

// A CTA of two warps takes a matrix.
//   residuals  in       [batch, PANELS]: X over the limit of a residual's 2-norm. ‖E‖₂ has twice
//   that. doubtful   in, out  the number of such matrices, zero at first, and then their places
extern "C" __global__ void __launch_bounds__(64)
    list_doubtful(const Tile* residuals, int* doubtful) {
  __shared__ Gram products;
  __shared__ bool are_small[2];
  const int lane = threadIdx.x % 32;
  residuals += int64_t(blockIdx.x) * PANELS;
  bool is_small = true;
  if (threadIdx.x < 32) {
    gram(products, residuals, PANELS);
    float sum = 0.f;
#pragma unroll
    for (int k = 0; k < PROBES; ++k) sum += fabsf(products[35 * k + lane]);
    is_small = sum <= 2 * 2 * PROBES;
  } else {
#pragma unroll 16
    for (int i = 0; i < 4 * PANELS; ++i) {
      const Words<uint4> chunk{residuals[i / 4].chunk(i % 4 * 32 + lane)};
      float squares = 0.f;
#pragma unroll
      for (const uint32_t word : chunk.word) {
        const float2 pair = unpack_half2(word);
        squares += pair.x * pair.x + pair.y * pair.y;
      }
      is_small &= warp_sum<4>(squares) <= PROBES;
    }
  }
  is_small = __all_sync(FULL_WARP, is_small);
  if (lane == 0) are_small[threadIdx.x / 32] = is_small;
  __syncthreads();
  if (threadIdx.x == 0 && !(are_small[0] && are_small[1]))
    doubtful[1 + atomicAdd(doubtful, 1)] = blockIdx.x;
}
