// Where block_f16.cu keeps a 512×512 fp16 matrix on one SM: 32×32 tiles, a smaller one at their
// end.
//
// Row warp w owns tile rows w, w + 8, w + 16 and w + 24: its four slots. The last 16×16 tiles live
// longest, so they stay in their owners' registers, both triangles. The lower triangle's first 16
// tile columns lie in shared memory as strips. As in LAPACK, each reflector overwrites the column
// that it came from, so the current strip doubles as the panel V, and only W needs room of its own.
#pragma once
#include "async.cuh"
#include "panel.cuh"

constexpr int TILES = 32, STRIPS = 16, ROW_WARPS = 8, SLOTS = 4;
constexpr int HELD_SLOTS = 2, HELD_COLUMNS = TILES - STRIPS;

// The skew puts a warp's four slots on different banks when it writes one panel column.
DEVICE constexpr int row_offset(uint32_t row) { return row * TILE_BYTES + row / ROW_WARPS * 16; }
DEVICE constexpr int vector_offset(uint32_t tile) { return tile * 32 + tile / ROW_WARPS * 16; }

// Tile (row, column) is at strip_offset(column) + row_offset(row).
DEVICE constexpr int strip_offset(int column) {
  return column * (TILES * TILE_BYTES + 64) - triangle(column) * TILE_BYTES;
}

// Once the panel is among the held tiles, it is copied to one of two dead strips in turn.
DEVICE int panel_offset(int panel) { return strip_offset(panel < STRIPS ? panel : panel % 2); }

constexpr int MIRRORED_PITCH = STRIPS * 8 + 1;

struct SharedStorage {
  uint8_t strips[strip_offset(STRIPS) + STRIPS * TILE_BYTES];
  uint8_t w[TILES * TILE_BYTES + 64];
  // The two operands that every tile is multiplied by: the column's tail, and e(k+1), which draws
  // the next column out of the same mma.
  uint8_t operands[2][TILES * 32 + 64];
  Coefficients coefficients;
  float4 tail_a_tail[ROW_WARPS / 4];  // a float from each row warp
  float4 lead_a_tail[ROW_WARPS / 4];  // likewise, of row k + 1 of A·tail
  Reflector reflector;
  uint64_t reflector_formed;
  float2 lead_row;                            // both products in row k + 1
  float top[2];                               // the column's diagonal element, and alpha
  alignas(8) float scales[ROW_WARPS / 2][2];  // of each warp's `mirrored`
  // Each row warp's sums down its strips: [strip / 4][g][strip % 4], rows g and g + 8.
  uint32_t mirrored[ROW_WARPS][MIRRORED_PITCH];
};

#ifdef SHARED_BYTES
static_assert(sizeof(SharedStorage) <= SHARED_BYTES, "the launcher gives too little shared memory");
#endif

// This lane's row for an ldmatrix of two tiles' operands, from the start of the storage. Even
// columns of B get the tail and odd ones e(k+1): d[0], d[2] and d[1], d[3] in every lane.
DEVICE int operands_offset() {
  const int lane = threadIdx.x % 32;
  return sizeof(SharedStorage::strips) + sizeof(SharedStorage::w) +
         lane % 2 * sizeof(SharedStorage::operands[0]) + lane / 8 * 16;
}

// After the row warps: two that multiply by the panel, one for the reflector's scalars, and one
// that moves e(k+1) along. The last two write out V.
constexpr int DOT_WARPS = 2, SCALAR_WARP = ROW_WARPS + DOT_WARPS, THREADS = 32 * (SCALAR_WARP + 2);

enum NamedBarrier { ALL_WARPS = 0 };

// Every warp meets here, from its own branch: twice a column, and once more after a panel.
DEVICE void sync() { barrier_sync(ALL_WARPS, THREADS); }
