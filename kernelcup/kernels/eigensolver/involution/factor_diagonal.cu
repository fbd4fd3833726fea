// The signed Cholesky factorisation D + S = C·S·Cᵀ of one 64×64 diagonal block of each matrix.
// LAPACK: potf2 and trti2, with signs.
//
// Thread i keeps row i of D in registers, and a step sends one column through shared memory. 64
// more threads put the rows of the identity through the same elimination. They end with C⁻ᵀS, which
// turns the rest of the panel into a product for the tensor cores.
#include "approximate.cuh"
#include "common.cuh"
#include "half.cuh"

constexpr int BLOCK = 64;
constexpr float SQRT_TWO = 1.41421356f;

// A CTA takes a matrix.
//   blocks      in, out  [batch, 64, 64]: D on entry, and S·C⁻¹ on exit
//   reflectors  out      [batch, size, size] fp16: gets C + √2·I at (start, start)
//   signs       out      [batch, size]: gets S from `start` on
extern "C" __global__ void __launch_bounds__(2 * BLOCK)
    factor_diagonal(float* blocks, uint16_t* reflectors, float* signs, int size, int start) {
  __shared__ __align__(16) float columns[2][BLOCK];
  const int64_t matrix = blockIdx.x;
  const int i = threadIdx.x % BLOCK;
  const bool of_d = threadIdx.x < BLOCK;
  float* block = blocks + matrix * BLOCK * BLOCK;

  float row[BLOCK], own_sign = 1;
#pragma unroll
  for (int j = 0; j < BLOCK; ++j) row[j] = of_d ? block[j * BLOCK + i] : i == j;

#pragma unroll
  for (int k = 0; k < BLOCK; ++k) {
    float* column = columns[k % 2];
    if (of_d) column[i] = row[k];
    __syncthreads();
    const float sign = column[k] < 0 ? -1 : 1, pivot = 1 + fabsf(column[k]);
    const float inverse_root = approx_rsqrt(pivot), scaled = sign * row[k] * inverse_root;
    const float factor = -scaled * inverse_root;
#pragma unroll
    for (int j = k + 1; j < BLOCK; ++j) row[j] = fmaf(factor, column[j], row[j]);
    row[k] = scaled;
    if (threadIdx.x == k) own_sign = sign, row[k] = fmaf(pivot, inverse_root, SQRT_TWO);
  }

  if (!of_d) {
#pragma unroll
    for (int k = 0; k < BLOCK; ++k) block[k * BLOCK + i] = row[k];
    return;
  }
  signs[matrix * size + start + i] = own_sign;
  uint4* target = reinterpret_cast<uint4*>(reflectors + (matrix * size + start + i) * size + start);
  const auto pair = [&](int j) { return pack_half2(j <= i ? row[j] : 0, j < i ? row[j + 1] : 0); };
#pragma unroll
  for (int j = 0; j < BLOCK; j += 8)
    target[j / 8] = make_uint4(pair(j), pair(j + 2), pair(j + 4), pair(j + 6));
}
