// Multiplies out each block of the chase's reflectors. Those of a group at one position act on a
// window of 2·BAND indices, each one index further on. A thread makes a row of their product, in
// fp64: in fp32 that would be most of the eigenvectors' loss of orthogonality.
//
//   grid        (tiles − first_group, groups, batch)
//   reflectors  see layout.cuh
//   products    [batch · stride, 2·WINDOW, WINDOW], from the first block of `first_group`
#include "../ormtr/split.cuh"
#include "layout.cuh"
#include "tma.cuh"
#include "wgmma.cuh"

// The tensor cores truncate: each step of a sum shortens it by about this. Rows 0 to 15 of a
// product go through four steps and the last ones through one, so they are lengthened to match.
constexpr double TRUNCATION = 0.24 * 0x1p-23;

extern "C" __global__ void __launch_bounds__(WINDOW)
    form_blocks(const float* reflectors, const __grid_constant__ TensorMap products, int tiles,
                int first_group, int stride) {
  DYNAMIC_SHARED(shared);
  alignas(16) __shared__ double v[BAND][BAND + 2];
  __shared__ double taus[BAND];
  const int row = threadIdx.x, group = first_group + blockIdx.y;
  if (blockIdx.x >= tiles - group) return;
  const int64_t matrix = blockIdx.z, block = blocks_before(group, tiles) + blockIdx.x;
  reflectors += (matrix * blocks_before(tiles, tiles) + block) * BAND * BAND;
#pragma unroll
  for (int i = row; i < BAND * BAND; i += WINDOW) v[i / BAND][i % BAND] = reflectors[i];
  __syncthreads();
  // vᵀv is 2 or 0, but only to fp32's accuracy.
  if (row < BAND) {
    double square = 0;
    for (int j = 0; j < BAND; ++j) square += v[row][j] * v[row][j];
    taus[row] = square < 1 ? 0 : 2 - square / 2;
  }
  __syncthreads();

  const double diagonal = SPLIT_SCALE * (1 + TRUNCATION * (4 - row / 16));
  double u[WINDOW];
#pragma unroll
  for (int j = 0; j < WINDOW; ++j) u[j] = j == row ? diagonal : 0;
#pragma unroll
  for (int s = 0; s < BAND; ++s) {
    double sums[4] = {};
#pragma unroll
    for (int j = 0; j < BAND; ++j) sums[j % 4] += u[s + 1 + j] * v[s][j];
    const double factor = taus[s] * ((sums[0] + sums[1]) + (sums[2] + sums[3]));
#pragma unroll
    for (int j = 0; j < BAND; ++j) u[s + 1 + j] -= factor * v[s][j];
  }

  uint8_t* const product = align_for_tiles(shared);
#pragma unroll
  for (int chunk = 0; chunk < WINDOW / 8; ++chunk) {
    Words<uint4> high, low;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const double* const pair = u + 8 * chunk + 2 * i;
      high.word[i] = pack_half2(pair[0], pair[1]);
      const float2 kept = unpack_half2(high.word[i]);
      low.word[i] = pack_half2(pair[0] - kept.x, pair[1] - kept.y);
    }
    uint8_t* const place = product + row * 128 + (chunk ^ row % 8) * 16;
    *reinterpret_cast<uint4*>(place) = high.value;
    *reinterpret_cast<uint4*>(place + HALF_BYTES) = low.value;
  }
  fence_proxy_async();
  __syncthreads();
  if (row < COPY_LANES) {
    const int index = matrix * stride + block - blocks_before(first_group, tiles);
    tma_store(products, {index, 0, 0}, product);
    tma_store_wait_read();
  }
}
