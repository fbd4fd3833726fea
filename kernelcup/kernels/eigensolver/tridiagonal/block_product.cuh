// Both products of one 64×64 block of a symmetric matrix, from a single read of it.
#pragma once
#include "panel.cuh"

// Of four tiles, how many are turned by an mma for their transposed product, and not by movmatrix.
#ifndef TURN
#define TURN 0
#endif

DEVICE void turn_tile(Tile& out, const Tile& in, const Tile& identity, int column) {
  if (column >= TURN) return transpose_tile(out, in);
  uint32_t left[2] = {}, right[2] = {};
  mma_f16_half(left, identity, in[0], in[2]);
  mma_f16_half(right, identity, in[1], in[3]);
  out[0] = left[0], out[1] = left[1], out[2] = right[0], out[3] = right[1];
}

// Lane (g, t) has rows g and g + 8 of the block's tile row, or column, t.
struct BlockProducts {
  float2 rows;     // block · x
  float2 columns;  // blockᵀ · x
  float2 picked;   // block · unit
};

// `tile_at(i, c)` gives tile (i, c), and `used(i, c)` is told when it is no longer needed.
template <typename TileAt, typename Used>
DEVICE BlockProducts multiply_block(TileAt tile_at, Used used, const uint16_t* x_rows,
                                    const uint16_t* x_columns, const uint16_t* unit) {
  const int lane = threadIdx.x % 32;
  uint32_t across[2][4], down[2][4];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    ldmatrix(across[half], (lane % 2 ? unit : x_columns) + 32 * half + lane / 8 * 8);
    ldmatrix(down[half], x_rows + 32 * half + lane / 8 * 8);
  }
  Tile identity;
  if (TURN) ldmatrix(identity, unit + 64 + lane * 8);
  BlockProducts products;
  float turned_sums[4][4] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float sums[4] = {};
    Tile tiles[4], turned[4];
#pragma unroll
    for (int c = 0; c < 4; ++c) set_tile(tiles[c], tile_at(i, c));
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      turn_tile(turned[c], tiles[c], identity, c);
      mma_f16(sums, tiles[c], across[c / 2][c % 2 * 2], across[c / 2][c % 2 * 2 + 1]);
      used(i, c);
      if (c) mma_f16(turned_sums[c - 1], turned[c - 1], down[i / 2][i % 2 * 2], down[i / 2][i % 2 * 2 + 1]);
    }
    mma_f16(turned_sums[3], turned[3], down[i / 2][i % 2 * 2], down[i / 2][i % 2 * 2 + 1]);
    if (i == 0 || lane % 4 == i) {
      products.rows = make_float2(sums[0], sums[2]);
      products.picked = make_float2(sums[1], sums[3]);
    }
  }
  float own[4];
  keep_own(own, turned_sums);
  products.columns = make_float2(own[0], own[2]);
  return products;
}
