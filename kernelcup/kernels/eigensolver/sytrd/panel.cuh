// The panel [V W] of the fp16 kernels, as 16×16 tiles in shared memory. Its columns so far are the
// pending updates: as in latrd, A − V·Wᵀ − W·Vᵀ is the true trailing matrix until the panel ends.
//
// As in the PTX manual, lane (g, t) is thread t of the group of four (the quad) numbered g. A warp
// handles four tile rows at a time. An mma leaves each of their results in all four lanes of a
// quad, so lane (g, t) takes rows g and g + 8 of tile row t.
#pragma once
#include "../tensor_sum.cuh"
#include "hints.cuh"
#include "householder.cuh"
#include "packed.cuh"

constexpr int TILE_BYTES = 512;

// Inside a tile, columns are contiguous in runs of eight rows.
DEVICE constexpr int element_offset(uint32_t row, uint32_t column) {
  return (row / 8 + column / 8 * 2) * 128 + column % 8 * 16 + row % 8 * 2;
}

// This lane's row for ldmatrix. Swapped, the tile's two off-diagonal quarters change places.
DEVICE int lane_offset() { return threadIdx.x % 32 * 16; }
DEVICE int swapped_lane_offset() {
  const int lane = threadIdx.x % 32;
  return (lane % 8 + lane / 16 * 8 + lane / 8 % 2 * 16) * 16;
}

DEVICE void negate(Tile& tile) {
#pragma unroll
  for (uint32_t& pair : tile) pair ^= 0x80008000u;
}

// Stores a pair of halves, the second one `apart` bytes after the first.
DEVICE void store_strided(void* at, int apart, uint32_t pair) {
  static_cast<uint16_t*>(at)[0] = pair;
  static_cast<uint16_t*>(at)[apart / 2] = pair >> 16;
}

// The first, second, third or fourth, by the lane's place in its quad.
template <typename T>
DEVICE T select_in_quad(uint32_t lane, T a, T b, T c, T d) {
  const T early = lane & 1 ? b : a, late = lane & 1 ? d : c;
  return lane & 2 ? late : early;
}

// Row 0 is [Wᵀ·v, Vᵀ·v] and row 1 is row k + 1 of [W V]. Times [V W], they are what the pending
// updates take off A·v and off column k + 1.
struct alignas(16) Coefficients {
  uint16_t rows[2][32];
};

// Those two amounts for rows g (pending[0], pending[1]) and g + 8 (pending[2], pending[3]). `b` has
// the coefficients' two rows in its even and odd columns.
DEVICE void pending_updates(float (&pending)[4], const uint32_t (&b)[4], const Tile (&v)[4],
                            const Tile (&w)[4], uint32_t lane) {
  float sums[4][4] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) mma_f16(sums[i], v[i], b[0], b[1]);
#pragma unroll
  for (int i = 0; i < 4; ++i) mma_f16(sums[i], w[i], b[2], b[3]);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    pending[i] = select_in_quad(lane, sums[0][i], sums[1][i], sums[2][i], sums[3][i]);
}

// What the pending updates take off vᵀ·A·v, and off row k + 1 of A·v. `a` has the coefficients of
// W: row 0 above row 1.
DEVICE float2 pending_scalars(const Tile& a, const uint32_t (&b)[4]) {
  float sums[4] = {};
  mma_f16(sums, a, b[0], b[1]);
  return make_float2(2.f * sums[0], sums[1] + sums[2]);
}

// A lane's row for an ldmatrix of those `a` and `b`, in halves.
DEVICE int left_coefficients(int lane) { return lane / 8 % 2 * 32 + 16 + lane / 16 * 8; }
DEVICE int right_coefficients(int lane) { return lane % 2 * 32 + lane / 8 * 8; }

// The back-transform reads reflector k only from this column on.
DEVICE int first_column_read(int k) { return k & -128; }

// Copies runs of eight rows of V's 16 columns to as many rows of `reflectors`.
// `piece_at(i)` is run i of column 0 in shared memory, or null for zeros.
template <typename PieceAt>
DEVICE void write_reflectors(uint16_t* reflectors, int stride, int first_piece, int end_piece,
                             int eight_columns, PieceAt piece_at) {
  const int lane = threadIdx.x % 32, j = 8 * eight_columns + lane % 8;
#pragma unroll 4
  for (int piece = first_piece + lane / 8; piece < end_piece; piece += 4) {
    const uint8_t* const at = piece_at(piece);
    uint4 eight = make_uint4(0, 0, 0, 0);
    if (at) eight = *reinterpret_cast<const uint4*>(at + element_offset(0, j));
    *reinterpret_cast<uint4*>(reflectors + j * stride + 8 * piece) = eight;
  }
}
