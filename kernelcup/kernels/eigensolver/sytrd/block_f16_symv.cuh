// A row warp's part of A·tail, in block_f16.cu.
//
// A strip's tile is read once for both of its products, as in block_symv.cuh. The transposed
// product belongs to other warps' rows, and goes there through `SharedStorage::mirrored`.
#pragma once
#include "block_f16_tiles.cuh"

typedef float RowSums[SLOTS][4];

// From COLUMN leftwards to the panel, two columns at a time. A dead column may take part: the
// operands are zero there. An mma's latency is that of four, so the sums use all four slots.
template <int FIRST_SLOT, bool MAY_END, int COLUMN>
DEVICE void multiply_held_from(const RowTiles& tiles, RowSums& sums, int panel,
                               const uint32_t (&b)[4], const uint8_t* operands) {
  constexpr int LEAST = FIRST_SLOT < 3 ? STRIPS : STRIPS + 1;
  uint32_t next[4];
  if constexpr (COLUMN > LEAST) ldmatrix(next, operands + vector_offset(COLUMN - 2));
#pragma unroll
  for (int i = 0; i < 2; ++i) {
#pragma unroll
    for (int slot = SLOTS - 1; slot >= max(FIRST_SLOT, 2); --slot)
      mma_f16(sums[slot - 2 * i - (FIRST_SLOT == 3 && COLUMN % 4)],
              tiles.held[slot - 2][COLUMN + i - STRIPS], b[2 * i], b[2 * i + 1]);
  }
  if constexpr (COLUMN > LEAST)
    if (!MAY_END || COLUMN >= ROW_WARPS * (FIRST_SLOT + 1) || COLUMN > panel)
      multiply_held_from<FIRST_SLOT, MAY_END, COLUMN - 2>(tiles, sums, panel, next, operands);
}

// Sets `sums` to the held tiles' products.
template <int FIRST_SLOT, bool MAY_END>
DEVICE void multiply_held(const RowTiles& tiles, const uint8_t* operands, RowSums& sums,
                          int panel) {
  uint32_t b[4];
  ldmatrix(b, operands + vector_offset(TILES - 2));
  RowSums parts = {};
  multiply_held_from<FIRST_SLOT, MAY_END, TILES - 2>(tiles, parts, panel, b, operands);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    sums[2][i] = parts[2][i] + parts[0][i], sums[3][i] = parts[3][i] + parts[1][i];
    if (FIRST_SLOT == 3) sums[3][i] += sums[2][i];
  }
}

// The strips' tiles on the diagonal, which are stored whole.
template <int FIRST_SLOT>
DEVICE void multiply_diagonal(const RowTiles& tiles, const uint8_t* operands, RowSums& sums) {
#pragma unroll
  for (int slot = FIRST_SLOT; slot < 2; ++slot) {
    const int row = tiles.tile_row(slot);
    uint32_t b[2];
    Tile tile;
    ldmatrix(b, operands + vector_offset(row));
    read_tile(tile, tiles.s.strips + strip_offset(row) + row_offset(row));
    mma_f16(sums[slot], tile, b[0], b[1]);
  }
}

// The strips' tiles below the diagonal, from the last strip to the panel.
template <int FIRST_SLOT>
struct StripProducts {
  static constexpr int LEAST = FIRST_SLOT ? ROW_WARPS * (FIRST_SLOT - 1) + 1 : 0;  // panel

  struct Strip {
    uint32_t b[4];
    Tile tiles[SLOTS];
  };

  RowSums& sums;
  const int warp, panel;
  const uint8_t *const operands, *const rows;  // this lane's rows for ldmatrix, but for a constant
  uint32_t* const mirrored;
  const uint32_t eighth;   // of the warp, in which this lane is
  uint32_t down[SLOTS];    // the tail in rows g and g + 8, scaled
  uint32_t transposed[2];  // the last strip's partial sums, on their way to `totals`
  float totals[4];         // of four strips, one for each lane of a quad

  DEVICE bool has(int slot, int column) const {
    return slot > column / ROW_WARPS || (slot == column / ROW_WARPS && warp > column % ROW_WARPS);
  }

  template <int COLUMN>
  DEVICE void read(Strip& strip, const Strip& last) const {
    // An odd strip fetches its left neighbour's operands too.
    if constexpr (COLUMN % 2)
      ldmatrix(strip.b, operands + vector_offset(COLUMN - 1));
    else
      strip.b[0] = last.b[0], strip.b[1] = last.b[1];
#pragma unroll
    for (int slot = SLOTS - 1; slot >= FIRST_SLOT; --slot)
      if (has(slot, COLUMN))
        ldmatrix_trans(strip.tiles[slot],
                       rows + strip_offset(COLUMN) + row_offset(ROW_WARPS * slot));
  }

  // Ones in columns 2t and 2t + 1 of B send a strip's sums to the lanes numbered t in their quads.
  template <int COLUMN>
  DEVICE void total(bool is_last) {
    if (COLUMN % 4 == 3) totals[0] = totals[1] = totals[2] = totals[3] = 0.f;
    mma_f16_k8(totals, transposed, opaque(eighth) == COLUMN % 4 ? HALF_ONES : 0u);
    if (is_last || COLUMN % 4 == 0) mirrored[COLUMN / 4 * 32] = pack_half2(totals[0], totals[2]);
  }

  template <int COLUMN>
  DEVICE void multiply_from(const Strip& strip) {
    Strip next = {};  // Multiplying a missing tile's zeros is cheaper than a branch.
    if constexpr (COLUMN > LEAST) read<COLUMN - 1>(next, strip);
    uint32_t partial[2] = {};
#pragma unroll
    for (int slot = SLOTS - 1; slot >= max(FIRST_SLOT, (COLUMN + 1) / ROW_WARPS); --slot) {
      const Tile& tile = strip.tiles[slot];
      mma_f16(sums[slot], tile, strip.b[COLUMN % 2 * 2], strip.b[COLUMN % 2 * 2 + 1]);
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter)
        partial[quarter / 2] =
            fma_half2(tile[quarter], twice_half(down[slot], quarter % 2), partial[quarter / 2]);
    }
    if constexpr (COLUMN + 1 < STRIPS) total<COLUMN + 1>(false);
    transposed[0] = movmatrix(partial[0]), transposed[1] = movmatrix(partial[1]);
    if constexpr (COLUMN > LEAST)
      if (COLUMN >= ROW_WARPS * (FIRST_SLOT + 1) || COLUMN > panel)
        return multiply_from<COLUMN - 1>(next);
    total<COLUMN>(true);
  }

  // `scale`, twice, takes the warp's rows of the tail under 1, so that no sum can overflow.
  DEVICE void multiply(const uint8_t* own_tail, uint32_t scale) {
    Strip first = {};
    ldmatrix_trans(down, own_tail);
    read<STRIPS - 1>(first, first);
#pragma unroll
    for (int slot = FIRST_SLOT; slot < SLOTS; ++slot) down[slot] = mul_half2(down[slot], scale);
    multiply_from<STRIPS - 1>(first);
  }
};

// What all the warps' strips add to A·v in this thread's two rows. One mma sums the eight warps'
// pairs, for both of the slots that have any.
DEVICE float2 mirrored_products(const SharedStorage& s, int warp, uint32_t lane, float v_scale) {
  const int g = lane / 4, t = lane % 4;
  const uint32_t* const first = s.mirrored[t] + warp / 4 * 32 + 4 * g + warp % 4;
  Tile pairs;
#pragma unroll
  for (int i = 0; i < 4; ++i) pairs[i] = first[i / 2 * 4 * MIRRORED_PITCH + i % 2 * 64];
  const float2 scales = *reinterpret_cast<const float2*>(s.scales[t]);
  const uint32_t factors = pack_half2(v_scale * scales.x, v_scale * scales.y);
  const uint32_t pick = g >= 4 ? 0x4444 : g % 2 ? 0x1044 : 0x4410;
  float sums[4] = {};
  mma_f16(sums, pairs, __byte_perm(factors, 0, pick), __byte_perm(factors >> 16, 0, pick));
  return t % 2 ? make_float2(sums[2], sums[3]) : make_float2(sums[0], sums[1]);
}
