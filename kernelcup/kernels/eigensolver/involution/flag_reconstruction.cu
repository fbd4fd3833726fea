// Flags the matrices whose error E = Q·L·Qᵀ − A may be large, though no residual is.
//
// Q is orthogonal, so the residuals' sketch X = (AQ − QL)ᵀG has the singular values of EG. The
// largest is at least ‖E‖₂ times the length of Gᵀv, for the unit vector v that E stretches most.
// Gershgorin's discs of XᵀX bound it.
#include "../sketch/sketch.cuh"
#include "tile.cuh"

// A CTA of one warp takes a matrix.
//   residuals  in       [batch, PANELS], from expand.cu
//   limit      in       of ‖E‖₂, in their unit
//   flags      in, out  [batch]
extern "C" __global__ void __launch_bounds__(32)
    flag_reconstruction(const Tile* residuals, float limit, bool* flags) {
  __shared__ float products[32][36];
  gram(products, residuals + int64_t(blockIdx.x) * PANELS, PANELS);
  float sum = 0.f;
#pragma unroll
  for (int k = 0; k < PROBES; ++k) sum += fabsf(products[k][threadIdx.x]);
  if (!(sum <= PROBES * limit * limit)) flags[blockIdx.x] = true;
}
