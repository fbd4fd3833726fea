// How cluster_f32.cu and grid_f32.cu distribute an fp32 matrix over their CTAs, in 64×64 tiles.
//
// The frame is made of whole tiles, and a slice is one row of them. The lower triangle's tiles go
// to the warps of all CTAs cyclically, and those on the diagonal hold both their triangles. A warp
// keeps its first tile in registers, and the next ones in shared memory. Any others stay in global
// memory.
#pragma once
#include "approximate.cuh"
#include "f32_frame.cuh"
#include "hints.cuh"
#include "f32_symv.cuh"

constexpr int THREADS = 256, WARPS = THREADS / 32;

DEVICE int tiles_of(int slices) { return slices * (slices + 1) / 2; }

// Tiles are numbered from the matrix's last corner, so the live ones come first.
struct TileCoord {
  int row_slice, column_slice;

  DEVICE TileCoord(int tile, int side) {
    const int from_end = (approx_sqrt(8 * tile + 2) - 1) / 2;
    column_slice = side - 1 - from_end;
    row_slice = side - 1 - (tile - tiles_of(from_end));
  }
  // The corner of this lane's square 2j + i: four rows of four columns.
  DEVICE int row(int square) const {
    return TILE * row_slice + square % 2 * 32 + threadIdx.x % 32 / 4 * 4;
  }
  DEVICE int column(int square) const {
    return TILE * column_slice + square / 2 * 16 + threadIdx.x % 4 * 4;
  }
};

DEVICE void read_square(Float4 (&rows)[4], const Source& source, int row, int column) {
  const auto [elements, size, start, scale] = source;
  const bool aligned = (size | reinterpret_cast<uint64_t>(elements) / 4) % 4 == 0;
  if (aligned && start <= column && column < row) {
#pragma unroll
    for (int r = 0; r < 4; ++r)
      rows[r] = load_float4(elements + (row + r - start) * size + column - start);
#pragma unroll
    for (int i = 0; i < 16; ++i) rows[i / 4].at[i % 4] *= scale;
  } else {
#pragma unroll
    for (int i = 0; i < 16; ++i) rows[i / 4].at[i % 4] = source.at(row + i / 4, column + i % 4);
  }
}

typedef Float4 StoredTile[QUADS][32];

// One warp's tiles. It has its CTA's slots `warp`, `warp` + WARPS and so on.
template <int SHARED_COUNT, bool OVERFLOWS>
struct WarpTiles {
  StoredTile *const shared, *const overflow;  // this CTA's, and the whole matrix's
  const int side, ctas, rank, warp = threadIdx.x / 32;
  Float4 held[QUADS];

  DEVICE int tile_in(int slot) const { return slot * ctas + rank; }
  DEVICE TileCoord coord_of(int slot) const { return {tile_in(slot), side}; }

  DEVICE Float4* quads_in(int slot) const {
    const int beyond = slot - WARPS - SHARED_COUNT;
    return (OVERFLOWS && beyond >= 0 ? overflow[tile_in(beyond)] : shared[slot - WARPS])[0] +
           threadIdx.x % 32;
  }

  // Calls visit(row, column, quads, stride) on this lane's squares of the tiles in the last
  // `slices`.
  template <typename Visit>
  DEVICE void for_each_square(int slices, Visit visit) {
    if (tile_in(warp) >= tiles_of(slices)) return;
    const auto visit_square = [&](int slot, int i, Float4* quads, int stride) {
      const TileCoord coord = coord_of(slot);
      visit(opaque(coord.row(i)), opaque(coord.column(i)), quads + (i / 2 * 8 + i % 2) * stride,
            2 * stride);
    };
#pragma unroll
    for (int i = 0; i < QUADS / 4; ++i) visit_square(warp, i, held, 1);
    for (int slot = warp + WARPS; tile_in(slot) < tiles_of(slices); slot += WARPS)
#pragma unroll 2
      for (int i = 0; i < QUADS / 4; ++i) visit_square(slot, i, quads_in(slot), 32);
  }

  DEVICE void load(const Source& source) {
    for_each_square(side, [&](int row, int column, Float4* quads, int stride) {
      Float4 rows[4];
      read_square(rows, source, row, column);
#pragma unroll
      for (int c = 0; c < 4; ++c)
        quads[c * stride] = {rows[0].at[c], rows[1].at[c], rows[2].at[c], rows[3].at[c]};
    });
  }

  DEVICE Products pass(int slot, const Vectors& rows, const Vectors& columns, int next_index,
                       float* next_column) {
    return slot < WARPS
               ? update_and_multiply<1>(held, rows, columns, next_index, next_column)
               : update_and_multiply<32>(quads_in(slot), rows, columns, next_index, next_column);
  }

  // Writes the lower triangle of the last `remaining` rows and columns.
  DEVICE void store_trailing(float* trailing, int remaining) {
    const int gone = TILE * side - remaining;
    for_each_square(remaining / TILE, [&](int row, int column, const Float4* quads, int stride) {
#pragma unroll
      for (int r = 0; r < 4; ++r)
        *reinterpret_cast<Float4*>(trailing + (row + r - gone) * remaining + column - gone) = {
            quads[0].at[r], quads[stride].at[r], quads[2 * stride].at[r], quads[3 * stride].at[r]};
    });
  }
};
