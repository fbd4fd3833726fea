// Writes wgmma's sums to global memory, after shuffling them into longer runs.
#pragma once
#include "panels.cuh"

// Neighbouring lanes swap pairs, so that each has four values in a row, and stores them at once.
// Returns those from column own_four() of a 16×16 block, given the pairs from its two halves.
template <typename Pair>
DEVICE void gather_four(Pair& first, Pair& second) {
  const bool odd = threadIdx.x & 1;
  const Pair other = __shfl_xor_sync(FULL_WARP, odd ? first : second, 1);
  if (odd)
    first = other;
  else
    second = other;
}

DEVICE int own_four() { return threadIdx.x % 2 * 8 + threadIdx.x % 4 / 2 * 4; }

// `row` is the lane's first; sums[8b + 2h + {0, 1, 4, 5}] are row + 8h of the block at column 16b.
DEVICE void store_sums(const float (&sums)[TILE / 2], float* out, int row, int column, int padded) {
#pragma unroll
  for (int first = 0; first < TILE / 16; first += 2)
#pragma unroll
    for (int lower = 0; lower < 16; lower += 8) {
      float4 fours[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float* const from = sums + 8 * (first + i) + lower / 4;
        fours[i] = make_float4(from[0], from[1], from[4], from[5]);
        gather_four(fours[i].x, fours[i].z), gather_four(fours[i].y, fours[i].w);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int across = column + 16 * (first + i);
        float* const target = out + ((row + lower) * padded + own_four()) + across;
        if (across < padded) __stcs(reinterpret_cast<float4*>(target), fours[i]);
      }
    }
}
