// A BAND×BAND block in a warp's registers. Lane 4r + c holds rows 4r to 4r + 3 of columns 8c to
// 8c + 7. A vector is held by those rows, by those columns, or as one entry a lane.
#pragma once
#include "layout.cuh"

typedef float Tile[4][8];

struct Lane {
  int index;

  DEVICE int first_row() const { return index & ~3; }
  DEVICE int first_column() const { return index % 4 * 8; }
  DEVICE bool has_first_row() const { return index < 4; }
  DEVICE bool has_last_row() const { return index >= 28; }
  DEVICE bool has_first_column() const { return (index & 3) == 0; }
  DEVICE bool has_last_column() const { return (index & 3) == 3; }

  DEVICE float entry_of(const float (&rows)[4]) const {
    return index & 2 ? (index & 1 ? rows[3] : rows[2]) : (index & 1 ? rows[1] : rows[0]);
  }
};

template <int COUNT>
DEVICE void load(float (&values)[COUNT], const float* source) {
#pragma unroll
  for (int i = 0; i < COUNT; i += 4) {
    const float4 four = *reinterpret_cast<const float4*>(source + i);
    values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
  }
}

template <int COUNT>
DEVICE void store(float* target, const float (&values)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i += 4)
    *reinterpret_cast<float4*>(target + i) =
        make_float4(values[i], values[i + 1], values[i + 2], values[i + 3]);
}

// This lane's share of four rows of tile·v.
DEVICE void multiply(float (&product)[4], const Tile& tile, const float (&v)[8]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) product[i] = tile[i][0] * v[0];
#pragma unroll
  for (int j = 1; j < 8; ++j)
#pragma unroll
    for (int i = 0; i < 4; ++i) product[i] += tile[i][j] * v[j];
}

DEVICE void sum_rows(float (&shares)[4]) {
#pragma unroll
  for (int step = 1; step < 4; step *= 2)
#pragma unroll
    for (int i = 0; i < 4; ++i) shares[i] += __shfl_xor_sync(FULL_WARP, shares[i], step);
}

DEVICE void subtract_outer(Tile& tile, const float (&rows)[4], const float (&columns)[8]) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 8; ++j) tile[i][j] -= rows[i] * columns[j];
}

// Drops the first row and column. The last ones are left to the caller.
DEVICE void shift(Tile& tile) {
  Tile next;
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const float value = tile[(i + 1) % 4][(j + 1) % 8];
      const int distance = (i == 3) * 4 + (j == 7);
      next[i][j] = distance ? __shfl_down_sync(FULL_WARP, value, distance) : value;
    }
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 8; ++j) tile[i][j] = next[i][j];
}

DEVICE void store_first_column(float* rows, const Tile& tile, Lane lane) {
  const float column[4] = {tile[0][0], tile[1][0], tile[2][0], tile[3][0]};
  if (lane.has_first_column()) store(rows, column);
}
