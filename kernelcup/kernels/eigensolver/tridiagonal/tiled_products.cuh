// A warp's pass over one fp32 tile: the last column's update, and the product with the next.
//
// Lane 4g + q has rows 32i + 4g + e and columns 16j + 4q + e of the tile, for e < 4. Its quad
// 8j + 2e + i is four rows of one column. In memory, the lanes' quads are interleaved.
#pragma once
#include "hints.cuh"

constexpr int TILE = 64;                  // also the rows of a slice
constexpr int QUADS = TILE * TILE / 128;  // of one lane

// A slice's rows of the last column's v and w, and of this column's rest.
enum { V, W, REST };
typedef float Vectors[3][TILE];

struct alignas(16) Four {
  float at[4];
};

DEVICE Four four_at(const float* source) { return *reinterpret_cast<const Four*>(source); }

// Adds up the lanes that differ in BIT, each of which keeps one half of the values.
template <int BIT, int COUNT>
DEVICE void fold_lanes(float* values) {
  const bool upper = threadIdx.x & BIT;
#pragma unroll
  for (int i = 0; i < COUNT / 2; ++i) {
    const float low = values[i], high = values[i + COUNT / 2];
    values[i] = (upper ? high : low) + __shfl_xor_sync(FULL_WARP, upper ? low : high, BIT);
  }
}

// The tile's part of A·rest in the rows of both its slices. A lane has two neighbours of each.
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
DEVICE void copy_column(const Four* quads, int column, float* own_rows) {
  if (column / 4 % 4 != threadIdx.x % 4) return;
  const auto copy = [&](int first) {
    reinterpret_cast<Four*>(own_rows)[0] = quads[first * STRIDE];
    reinterpret_cast<Four*>(own_rows)[8] = quads[(first + 1) * STRIDE];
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

// `quads` are this lane's, STRIDE apart. Column `pick`, unless negative, is copied to `picked`.
template <int STRIDE>
DEVICE Products update_and_multiply(Four* quads, const Vectors& of_rows, const Vectors& of_columns,
                                    int pick, float* picked) {
  const int first_row = threadIdx.x % 32 / 4 * 4, first_column = threadIdx.x % 4 * 4;
  float across[8] = {}, down[16] = {};
  Four rows[2][3];
#pragma unroll
  for (int i = 0; i < 6; ++i) rows[i / 3][i % 3] = four_at(of_rows[i % 3] + i / 3 * 32 + first_row);
  // A store may not be overtaken, so each quad is asked for before the last two are stored.
  constexpr int AHEAD = STRIDE > 1 ? 2 : 0;
  Four own[QUADS], columns[3];
#pragma unroll
  for (int quad = 0; quad < AHEAD; ++quad) own[quad] = quads[quad * STRIDE];
#pragma unroll
  for (int quad = 0; quad < QUADS; ++quad) {
    const int i = quad % 2, c = quad / 2 % 4, j = quad / 8;
    if (quad + AHEAD < QUADS) own[quad + AHEAD] = quads[(quad + AHEAD) * STRIDE];
#pragma unroll
    for (int which = 0; which < 3 && quad % 8 == 0; ++which)
      columns[which] = four_at(of_columns[which] + 16 * j + first_column);
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      float& element = own[quad].at[r];
      element = fmaf(-rows[i][W].at[r], columns[V].at[c], element);
      element = fmaf(-rows[i][V].at[r], columns[W].at[c], element);
      across[4 * i + r] += element * columns[REST].at[c];
      down[4 * j + c] += element * rows[i][REST].at[r];
    }
    quads[quad * STRIDE] = own[quad];
  }
  if (pick >= 0) copy_column<STRIDE>(quads, pick, picked + first_row);
  fold_lanes<2, 8>(across), fold_lanes<1, 4>(across);
  fold_lanes<16, 16>(down), fold_lanes<8, 8>(down), fold_lanes<4, 4>(down);
  return {make_float2(across[0], across[1]), make_float2(down[0], down[1])};
}
