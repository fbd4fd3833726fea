// Rounds a lower triangle to a whole symmetric fp16 matrix, padded with the identity, and adds up
// the magnitudes in each column.
//
// Bound by memory. A CTA takes a 64×64 block on or below the diagonal through shared
// memory, and writes it both ways round. A thread writes runs of eight.
#include "half.cuh"
#include "warp.cuh"

constexpr int BLOCK = 64, THREADS = 256;

//   a       in       [batch, n, n]
//   packed  out      [batch, size, size] fp16
//   sums    in, out  [batch, size], zeroed: each column's 1-norm
extern "C" __global__ void __launch_bounds__(THREADS)
    round_and_mirror(const float* __restrict__ a, uint16_t* packed, float* sums, int n, int size) {
  __shared__ float block[BLOCK][BLOCK + 1];
  // Block rows i and count − 1 − i make one row of count + 1 CTAs.
  const int count = size / BLOCK, total = count * (count + 1) / 2;
  const int64_t matrix = blockIdx.x / total;
  const int pair = blockIdx.x % total / (count + 1), place = blockIdx.x % total % (count + 1);
  const int top = BLOCK * (place > pair ? count - 1 - pair : pair);
  const int left = BLOCK * (place > pair ? count - place : place);
  a += matrix * n * n, packed += matrix * size * size, sums += matrix * size;

  float given[BLOCK * BLOCK / THREADS];
#pragma unroll
  for (int i = 0; i < BLOCK * BLOCK / THREADS; ++i) {
    const int row = top + 4 * i + threadIdx.x / BLOCK, column = left + threadIdx.x % BLOCK;
    given[i] = row < n && column <= row ? a[row * n + column] : row == column;
  }
#pragma unroll
  for (int i = 0; i < BLOCK * BLOCK / THREADS; ++i)
    block[4 * i + threadIdx.x / BLOCK][threadIdx.x % BLOCK] = given[i];
  __syncthreads();

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const bool mirrored = i >= 2;
    if (mirrored && top == left) return;
    const int row = i % 2 * 32 + threadIdx.x / 8, first = threadIdx.x % 8 * 8;
    float x[8], sum = 0.f;
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const bool above = mirrored || left + first + k > top + row;
      x[k] = above ? block[first + k][row] : block[row][first + k];
      sum += fabsf(x[k]);
    }
    const int own = (mirrored ? left : top) + row;
    *reinterpret_cast<uint4*>(packed + own * size + (mirrored ? top : left) + first) =
        make_uint4(pack_half2(x[0], x[1]), pack_half2(x[2], x[3]), pack_half2(x[4], x[5]),
                   pack_half2(x[6], x[7]));
    sum = warp_sum<8>(sum);
    if (first == 0) atomicAdd(sums + own, sum);
  }
}
