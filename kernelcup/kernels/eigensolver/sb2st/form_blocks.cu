// Multiplies out each block of the chase's reflectors. Those of a group at one position act on a
// window of 2·BAND indices, each one index further on. A thread makes a row of their product.
//
//   grid        (tiles − first_group, groups, batch)
//   reflectors  see layout.cuh
//   products    [batch, stride] Products, from the first block of `first_group`
#include "../ormtr/split.cuh"
#include "layout.cuh"

extern "C" __global__ void __launch_bounds__(WINDOW)
    form_blocks(const float* reflectors, Product* products, int tiles, int first_group, int stride) {
  alignas(16) __shared__ float v[BAND][BAND + 4];
  __shared__ float taus[BAND];
  const int row = threadIdx.x, group = first_group + blockIdx.y;
  if (blockIdx.x >= tiles - group) return;
  const int64_t matrix = blockIdx.z, block = blocks_before(group, tiles) + blockIdx.x;
  reflectors += (matrix * blocks_before(tiles, tiles) + block) * BAND * BAND;
#pragma unroll
  for (int i = 4 * row; i < BAND * BAND; i += 4 * WINDOW)
    *reinterpret_cast<float4*>(&v[i / BAND][i % BAND]) =
        *reinterpret_cast<const float4*>(reflectors + i);
  __syncthreads();
  // vᵀv is 2 or 0, but only to a few roundings, which would show in the orthogonality.
  if (row < BAND) {
    double square = 0;
    for (int j = 0; j < BAND; ++j) square += double(v[row][j]) * v[row][j];
    taus[row] = square < 1 ? 0.f : float(2 - square / 2);
  }
  __syncthreads();

  float u[WINDOW];
#pragma unroll
  for (int j = 0; j < WINDOW; ++j) u[j] = j == row ? SPLIT_SCALE : 0.f;
#pragma unroll
  for (int s = 0; s < BAND; ++s) {
    float sums[4] = {};
#pragma unroll
    for (int j = 0; j < BAND; ++j) sums[j % 4] += u[s + 1 + j] * v[s][j];
    const float factor = taus[s] * ((sums[0] + sums[1]) + (sums[2] + sums[3]));
#pragma unroll
    for (int j = 0; j < BAND; ++j) u[s + 1 + j] -= factor * v[s][j];
  }

  Product& product = products[matrix * stride + block - blocks_before(first_group, tiles)];
#pragma unroll
  for (int chunk = 0; chunk < WINDOW / 8; ++chunk) {
    Words<uint4> high, low;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      split_pair(u[8 * chunk + 2 * i], u[8 * chunk + 2 * i + 1], high.word[i], low.word[i]);
    product.chunks[0][chunk][row] = high.value;
    product.chunks[1][chunk][row] = low.value;
  }
}
