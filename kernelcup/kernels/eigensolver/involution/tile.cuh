// The tiles that the involution path works in, and how it stores its reflectors.
#pragma once
#include "../split_f16.cuh"
#include "mma.cuh"

#ifndef PANELS
#define PANELS 16  // the order, padded with zeros, over 32
#endif

// 32×32 fp16 values by rows. Chunk 32j + lane is row 8j + g, and columns 8t to 8t + 7. They are
// swizzled for expand.cu's ldmatrix, in global memory too.
struct Tile {
  uint4 chunks[128];

  DEVICE uint4& chunk(int i) { return chunks[i ^ i / 16 % 4]; }
  DEVICE const uint4& chunk(int i) const { return chunks[i ^ i / 16 % 4]; }
};

// Panel p is the 32 reflectors V from column 32p on, whose product is I − V·T·Vᵀ. Slots p and p + 1
// hold −T in two halves, and slot 2 + i has the rows of V from 32i on, for i ≥ p.
struct Panel {
  Tile slots[2 + PANELS];
};

// 16 rows of a tile as mma's sums, and as left operands whose two halves add up to those.
typedef float Sums[4][4];

struct Halves {
  uint32_t high[2][4], low[2][4];
};

DEVICE Halves split(const Sums& sums) {
  Halves halves;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float* const pair = sums[i / 2] + i % 2 * 2;
    split_pair(pair[0], pair[1], halves.high[i / 4][i % 4], halves.low[i / 4][i % 4]);
  }
  return halves;
}

// A tile as right operands: [8 columns of the product][16 terms × 2].
typedef uint32_t Right[4][4];

DEVICE void multiply_add(Sums& sums, const uint32_t (&left)[2][4], const Right& right) {
#pragma unroll
  for (int i = 0; i < 8; ++i)
    mma_f16(sums[i % 4], left[i / 4], right[i % 4][i / 4 * 2], right[i % 4][i / 4 * 2 + 1]);
}

// The lane's eight values in row g + 8·below, in the order in which it holds them.
DEVICE uint4 rounded_chunk(const Sums& sums, int below) {
  const auto pair = [&](int j) { return pack_half2(sums[j][2 * below], sums[j][2 * below + 1]); };
  return make_uint4(pair(0), pair(1), pair(2), pair(3));
}

// Entry (i, j) is at 35i + j, so that each row's diagonal entry starts a line of 36.
typedef float Gram[32 * 36];

// One warp forms XᵀX for the `count` tiles of X. It goes from the last tile to the first, whose
// terms are the largest, since the tensor cores truncate their sums.
DEVICE void gram(Gram& product, const Tile* tiles, int count) {
  constexpr int DEPTH = 4;
  const int lane = threadIdx.x % 32;
  Sums sums[2] = {};
#pragma unroll 1
  for (int end = count; end > 0; end -= DEPTH) {
    Words<uint4> rows[DEPTH][4];
#pragma unroll
    for (int i = 0; i < 4 * DEPTH; ++i)
      rows[i / 4][i % 4].value =
          i / 4 < end ? tiles[end - 1 - i / 4].chunk(i % 4 * 32 + lane) : make_uint4(0, 0, 0, 0);
#pragma unroll
    for (int d = 0; d < DEPTH; ++d) {
      Right x;
#pragma unroll
      for (int i = 0; i < 16; ++i) x[i / 4][i % 4] = movmatrix(rows[d][i % 4].word[i / 4]);
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        const auto &u = x[2 * m], &l = x[2 * m + 1];
        const uint32_t left[2][4] = {{u[0], l[0], u[1], l[1]}, {u[2], l[2], u[3], l[3]}};
        multiply_add(sums[m], left, x);
      }
    }
  }
  // Word j of each chunk made one matrix for `movmatrix`, which shuffled the columns.
  const auto column = [](int j, int i) { return i / 2 * 8 + 2 * j + i % 2; };
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const int m = i / 16, j = i / 4 % 4, e = i % 4;
    product[35 * column(2 * m + e / 2, lane / 4) + column(j, lane % 4 * 2 + e % 2)] = sums[m][j][e];
  }
  __syncwarp();
}
