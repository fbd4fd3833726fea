// A in bf16, as sm90_bf16_gemm.cu reads it.
//
// A k-block is TILE_M rows by 128 values of K, stored as the two tiles that wgmma wants in shared
// memory. They are numbered in the order of their first use: by groups of GROUP_M row tiles, and in
// a group along K. K is padded with zeros; rows past M hold anything, as no result needs them.
//
// A sum does not mind the order of K, so that order is chosen for B's sake: thread t of a quad
// multiplies block t of the k-block's four, and needs one scale. Of the block's 16 values that go
// to a tile, word w holds two pairs, which belong in place t of the tile's chunks w and w + 4.
#pragma once
#include "tiles.cuh"

#ifndef TILE_M
#define TILE_M 256
#endif
#ifndef GROUP_M
#define GROUP_M 4
#endif
#ifndef WHOLE_STEPS
#define WHOLE_STEPS 1  // K is a multiple of 128
#endif

constexpr int TILE_BYTES = TILE_M * ROW_BYTES;

struct KBlocks {
  int row_tiles, steps;

  DEVICE KBlocks(int m, int k) : row_tiles(ceil_div(m, TILE_M)), steps(ceil_div(k, 128)) {}
  DEVICE int count() const { return row_tiles * steps; }
  // What follows the last k-block in scratch memory.
  DEVICE uint32_t* counters(uint8_t* tiles) const {
    return reinterpret_cast<uint32_t*>(tiles + int64_t(count()) * 2 * TILE_BYTES);
  }
  // The k-block of a tile's step is first(tile) + step · stride(tile).
  DEVICE int first(int tile) const { return tile / GROUP_M * GROUP_M * steps + tile % GROUP_M; }
  DEVICE int stride(int tile) const { return min(GROUP_M, row_tiles - tile / GROUP_M * GROUP_M); }
};

// A thread's 16 values from each of two rows of B, as the first operands of four products.
DEVICE void dequantize_b_fragments(uint32_t (&operand)[4][4], const uint4 (&values)[2],
                                   const uint32_t (&factor)[2]) {
#pragma unroll
  for (int row = 0; row < 2; row++) {
    const Words<uint4> w{values[row]};
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk++)
      operand[chunk / 2][chunk % 2 * 2 + row] = to_bf16(w.word[chunk % 4], chunk / 4, factor[row]);
  }
}

// `scale_factor` of each byte of a word, in half the instructions.
DEVICE void scale_factors(uint32_t (&factor)[4], uint32_t stored) {
  const uint32_t changes = (stored ^ stored >> 1) & 0x7f7f7f7fu;  // none in 0 and 255
  const uint32_t extreme = ~(changes + 0x7f7f7f7fu) & 0x80808080u;
#pragma unroll
  for (int i = 0; i < 4; i++) factor[i] = __byte_perm(stored, extreme, 0x0404 + 0x1111 * i) >> 1;
}

// ROWS rows of a k-block, at most 32, which one warp dequantises. Pieces are numbered through all
// k-blocks.
template <int ROWS>
struct Piece {
  static constexpr int IN_K_BLOCK = TILE_M / ROWS;
  uint32_t four[ROWS / 4][4], stored[ROWS / 4];

  DEVICE void load(uint32_t piece, const uint8_t* a, const uint8_t* a_scale, int m, int k) {
    const KBlocks k_blocks(m, k);
    const int2 position =
        tile_position<GROUP_M>(piece / IN_K_BLOCK, k_blocks.row_tiles, k_blocks.steps);
    const int lane = threadIdx.x % 32, blocks = WHOLE_STEPS ? 4 : (k - 128 * position.y) / BLOCK;
    const int first = min(int(position.x * TILE_M + piece % IN_K_BLOCK * ROWS), (m - 1) & -ROWS);
    a += 128 * position.y + lane % 8 * 4;
    a_scale += scale_row_offset(first + lane / 8, k) + int64_t(position.y) * SCALE_TILE_BYTES;
#pragma unroll
    for (int i = 0; i < ROWS / 4; i++) {
      const int row = min(first + lane / 8 + 4 * i, m - 1);
      const uint32_t* words = reinterpret_cast<const uint32_t*>(a + int64_t(row) * k);
#pragma unroll
      for (int t = 0; t < 4; t++) four[i][t] = t < blocks ? __ldg(words + 8 * t) : 0;
      stored[i] = __ldg(reinterpret_cast<const uint32_t*>(a_scale + scale_row_in_tile(4 * i)));
      stored[i] &= ~0u >> 8 * max(4 - blocks, 0);  // the padding may be NaN
    }
  }

  DEVICE void store(uint32_t piece, uint8_t* tiles) const {
    const int lane = threadIdx.x % 32;
    tiles += (2 * int64_t(piece / IN_K_BLOCK) + lane / 4 % 2) * TILE_BYTES;
    tiles += piece % IN_K_BLOCK * ROWS * ROW_BYTES;
#pragma unroll
    for (int i = 0; i < ROWS / 4; i++) {
      uint32_t factor[4];
      scale_factors(factor, stored[i]);
#pragma unroll
      for (int pair = 0; pair < 2; pair++) {
        Words<uint4> w;
#pragma unroll
        for (int t = 0; t < 4; t++) w.word[t] = to_bf16(four[i][t], pair, factor[t]);
        const int place = place_in_tile(lane / 8 + i % 2 * 4, lane % 4 + 4 * pair);
        *reinterpret_cast<uint4*>(tiles + place + i / 2 * 8 * ROW_BYTES) = w.value;
      }
    }
  }
};
