// Inverts, in place, the lower triangle of 64×64 blocks of VᵀV with its diagonal halved.
// LAPACK: trti2.
//
// A thread finds one column by forward substitution, in registers. All threads need the same entry
// of the triangle at the same time, so shared memory serves them with broadcasts.
#include "common.cuh"

constexpr int BLOCK = 64;

// `blocks` is [grid, 64, 64], in and out.
extern "C" __global__ void __launch_bounds__(BLOCK) invert_diagonal(float* blocks) {
  __shared__ __align__(16) float gram[BLOCK][BLOCK];
  __shared__ float inverse_diagonal[BLOCK];
  float* block = blocks + int64_t(blockIdx.x) * BLOCK * BLOCK;
  const int j = threadIdx.x;
#pragma unroll 16
  for (int i = 0; i < BLOCK; ++i) gram[i][j] = block[i * BLOCK + j];
  inverse_diagonal[j] = 2 / gram[j][j];
  __syncthreads();

  float column[BLOCK];
#pragma unroll
  for (int i = 0; i < BLOCK; ++i) {
    float sum = i == j;
#pragma unroll
    for (int k = 0; k < i; ++k) sum = fmaf(-gram[i][k], column[k], sum);
    block[i * BLOCK + j] = column[i] = sum * inverse_diagonal[i];
  }
}
