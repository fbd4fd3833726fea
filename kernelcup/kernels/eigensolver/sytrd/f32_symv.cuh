// A warp's pass over one fp32 tile: the last column's syr2, fused with this column's symv.
//
// Lane 4g + q has rows 32i + 4g + e and columns 16j + 4q + e of the tile, for e < 4. Its quad
// 8j + 2e + i is four rows of one column. In memory, the lanes' quads are interleaved.
#pragma once
#include "hints.cuh"

constexpr int TILE = 64;                  // also the rows of a slice
constexpr int QUADS = TILE * TILE / 128;  // of one lane

// A slice's rows of the last column's v and w, and of this column's tail.
enum { V, W, TAIL };
typedef float Vectors[3][TILE];

struct alignas(16) Float4 {
  float at[4];
};

DEVICE Float4 load_float4(const float* source) { return *reinterpret_cast<const Float4*>(source); }

// Adds up the lanes that differ in BIT, each of which keeps one half of the values.
template <int BIT, int COUNT>
DEVICE void reduce_scatter(float* values) {
  const bool upper = threadIdx.x & BIT;
#pragma unroll
  for (int i = 0; i < COUNT / 2; ++i) {
    const float low = values[i], high = values[i + COUNT / 2];
    values[i] = (upper ? high : low) + __shfl_xor_sync(FULL_WARP, upper ? low : high, BIT);
  }
}

// The tile's part of A·tail in the rows of both its slices. A lane has two neighbours of each.
struct Products {
  float2 across, down;

  DEVICE static int first_across(int g = threadIdx.x % 32 / 4, int q = threadIdx.x % 4) {
    return q / 2 * 32 + 4 * g + q % 2 * 2;
  }
  DEVICE static int first_down(int g = threadIdx.x % 32 / 4, int q = threadIdx.x % 4) {
    return g / 2 * 16 + 4 * q + g % 2 * 2;
  }
};

template <int STRIDE>
DEVICE void copy_column(const Float4* quads, int column, float* own_rows) {
  if (column / 4 % 4 != threadIdx.x % 4) return;
  const auto copy = [&](int first) {
    reinterpret_cast<Float4*>(own_rows)[0] = quads[first * STRIDE];
    reinterpret_cast<Float4*>(own_rows)[8] = quads[(first + 1) * STRIDE];
  };
  const int first = column / 16 * 8 + column % 4 * 2;
  if constexpr (STRIDE > 1) {
    copy(first);
  } else {  // A register has no run-time index.
#pragma unroll
    for (int quad = 0; quad < QUADS; quad += 2)
      if (opaque(first) == quad) copy(quad);
  }
}

// `quads` are this lane's, STRIDE apart. Column `next_index`, unless negative, is copied to
// `next_column`.
template <int STRIDE>
DEVICE Products update_and_multiply(Float4* quads, const Vectors& of_rows,
                                    const Vectors& of_columns, int next_index, float* next_column) {
  const int first_row = threadIdx.x % 32 / 4 * 4, first_column = threadIdx.x % 4 * 4;
  float across[8] = {}, down[16] = {};
  Float4 rows[2][3];
#pragma unroll
  for (int i = 0; i < 6; ++i)
    rows[i / 3][i % 3] = load_float4(of_rows[i % 3] + i / 3 * 32 + first_row);
  // A store may not be overtaken, so each quad is asked for before the last two are stored.
  constexpr int AHEAD = STRIDE > 1 ? 2 : 0;
  Float4 own[QUADS], columns[3];
#pragma unroll
  for (int quad = 0; quad < AHEAD; ++quad) own[quad] = quads[quad * STRIDE];
#pragma unroll
  for (int quad = 0; quad < QUADS; ++quad) {
    const int i = quad % 2, c = quad / 2 % 4, j = quad / 8;
    if (quad + AHEAD < QUADS) own[quad + AHEAD] = quads[(quad + AHEAD) * STRIDE];
#pragma unroll
    for (int which = 0; which < 3 && quad % 8 == 0; ++which)
      columns[which] = load_float4(of_columns[which] + 16 * j + first_column);
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      float& element = own[quad].at[r];
      element = fmaf(-rows[i][W].at[r], columns[V].at[c], element);
      element = fmaf(-rows[i][V].at[r], columns[W].at[c], element);
      across[4 * i + r] += element * columns[TAIL].at[c];
      down[4 * j + c] += element * rows[i][TAIL].at[r];
    }
    quads[quad * STRIDE] = own[quad];
  }
  if (next_index >= 0) copy_column<STRIDE>(quads, next_index, next_column + first_row);
  reduce_scatter<2, 8>(across), reduce_scatter<1, 4>(across);
  reduce_scatter<16, 16>(down), reduce_scatter<8, 8>(down), reduce_scatter<4, 4>(down);
  return {make_float2(across[0], across[1]), make_float2(down[0], down[1])};
}
