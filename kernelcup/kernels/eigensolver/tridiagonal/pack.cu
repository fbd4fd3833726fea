// Scales each matrix and rounds its lower triangle into the fp16 blocks of packed.cuh.
//
// Bound by memory. A thread block takes one 64×64 block, and a warp one row of its tiles. The
// matrix is padded with zeros: at the end to `padded` rows, in whole tiles, and at the front to
// whole blocks. `squares`, if given, adds up a bound on each scaled matrix's squared norm.
#include "packed.cuh"
#include "scale.cuh"
#include "warp.cuh"

extern "C" __global__ void __launch_bounds__(128)
    pack(const float* __restrict__ a, const uint32_t* __restrict__ magnitudes, uint4* packed,
         float* scales, uint32_t* squares, int n, int padded, int blocks) {
  const int matrix = blockIdx.x / blocks, block = blockIdx.x % blocks;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const float scale = matrix_scale(magnitudes[matrix], n);
  if (block == 0 && threadIdx.x == 0) scales[matrix] = scale;

  a += static_cast<int64_t>(matrix) * n * n;
  const int2 from_end = block_from_end(block);
  const int top = padded - 64 * (from_end.x + 1), left = padded - 64 * (from_end.y + 1);
  const int row = top + 16 * warp + lane / 4, column = left + 2 * (lane % 4);

  float2 pairs[4][4];
  const bool aligned = n % 2 == 0 && reinterpret_cast<uint64_t>(a) % 8 == 0;
  if (aligned && left >= 0 && left < top && top + 64 <= n) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int at = (row + i % 2 * 8) * n + column + i / 2 * 8;
      pairs[i / 4][i % 4] = *reinterpret_cast<const float2*>(a + at);
    }
  } else {
    auto element = [&](int r, int c) {
      const int low = min(r, c), high = max(r, c);
      return low >= 0 && high < n ? a[high * n + low] : 0.f;
    };
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int r = row + i % 2 * 8, c = column + i / 2 * 8;
      pairs[i / 4][i % 4] = make_float2(element(r, c), element(r, c + 1));
    }
  }

  packed += static_cast<int64_t>(blockIdx.x) * BLOCK_VECTORS + warp * 4 * 32 + lane;
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    Tile tile;
#pragma unroll
    for (int i = 0; i < 4; ++i) tile[i] = pack_half2(pairs[c][i].x * scale, pairs[c][i].y * scale);
    packed[c * 32] = tile_vector(tile);
  }
  if (!squares) return;
  float square = 0.f;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const float x = pairs[i / 4][i % 4].x * scale, y = pairs[i / 4][i % 4].y * scale;
    square += x * x + y * y;
  }
  square = warp_sum(square) * (left < top ? 2 * SQUARE_UNITS : SQUARE_UNITS);
  if (lane == 0) atomicAdd(squares + matrix, __float2int_rn(square) + 1u);
}
