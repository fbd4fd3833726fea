// One row warp's tiles in block_f16.cu: how it loads them, and applies each panel's updates.
#pragma once
#include "block_f16_storage.cuh"

struct RowTiles {
  SharedStorage& s;
  const int warp = warp_index();
  Tile held[HELD_SLOTS][HELD_COLUMNS];

  DEVICE int tile_row(int slot) const { return warp + ROW_WARPS * slot; }
  DEVICE int slot_offset(int slot) const {
    return warp * TILE_BYTES + row_offset(ROW_WARPS * slot);
  }

  DEVICE void load(const uint4* packed, int first) {
    packed += threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < HELD_SLOTS * HELD_COLUMNS; ++i) {
      const int row = tile_row(2 + i / HELD_COLUMNS), column = STRIPS + i % HELD_COLUMNS;
      const int low = min(row, column), high = max(row, column);
      set_tile(held[i / HELD_COLUMNS][i % HELD_COLUMNS],
               low >= first ? packed[packed_tile(TILES, high, low)] : make_uint4(0, 0, 0, 0));
    }
#pragma unroll 2
    for (int column = first; column < max(STRIPS, first + 1); ++column) {
      Tile tiles[SLOTS];
#pragma unroll
      for (int slot = 0; slot < SLOTS; ++slot)
        set_tile(tiles[slot], packed[packed_tile(TILES, max(tile_row(slot), column), column)]);
#pragma unroll
      for (int slot = 0; slot < SLOTS; ++slot)
        if (tile_row(slot) >= column)
          write_tile(s.strips + panel_offset(column) + slot_offset(slot), tiles[slot]);
    }
#pragma unroll
    for (int i = 0; i < HELD_SLOTS * HELD_COLUMNS; ++i) {
      Tile& tile = held[i / HELD_COLUMNS][i % HELD_COLUMNS];
      if (STRIPS + i % HELD_COLUMNS > tile_row(2 + i / HELD_COLUMNS)) transpose_tile(tile, tile);
    }
    __syncwarp();
  }

  // One tile row of the panel, as either factor of its update.
  struct Factors {
    Tile v, w;
  };

  DEVICE Factors column_factors(const uint8_t* v_strip, int column) const {
    Factors factors;
    read_as_factor(factors.v, v_strip + row_offset(column));
    read_as_factor(factors.w, s.w + row_offset(column));
    return factors;
  }

  // A dead row gets the panel's own row once more: harmless, and cheaper than a branch.
  DEVICE Factors row_factors(const uint8_t* v_strip, int panel, int slot) const {
    Factors factors;
    const int at = row_offset(max(tile_row(slot), panel));
    read_tile(factors.v, v_strip + at);
    read_tile(factors.w, s.w + at);
    negate(factors.v), negate(factors.w);
    return factors;
  }

  template <int FIRST_SLOT>
  DEVICE void update_strip(const uint8_t* v_strip, int column, const Factors (&rows)[SLOTS]) {
    uint8_t* const strip = s.strips + strip_offset(column);
    const Factors across = column_factors(v_strip, column);
    Tile tiles[SLOTS];
#pragma unroll
    for (int slot = FIRST_SLOT; slot < SLOTS; ++slot)
      read_tile(tiles[slot], strip + slot_offset(slot));
#pragma unroll
    for (int slot = FIRST_SLOT; slot < SLOTS; ++slot)
      add_products(tiles[slot], rows[slot].v, across.w, rows[slot].w, across.v);
#pragma unroll
    for (int slot = FIRST_SLOT; slot < SLOTS; ++slot)
      write_tile(strip + slot_offset(slot), tiles[slot]);
  }

  // Four held columns at a time, from COLUMN leftwards.
  // A dead one among them gets the panel's own column: it only has to stay finite.
  template <int FIRST_SLOT, int COLUMN = TILES - 4>
  DEVICE void update_held(const uint8_t* v_strip, int panel, const Factors (&rows)[SLOTS]) {
#pragma unroll
    for (int column = COLUMN; column < COLUMN + 4; ++column) {
      Factors across = column_factors(v_strip, max(column, panel));
#pragma unroll
      for (int slot = FIRST_SLOT; slot < SLOTS; ++slot)
        add_products(held[slot - 2][column - STRIPS], rows[slot].v, across.w, rows[slot].w,
                     across.v);
    }
    if (COLUMN <= panel + 1) {
      share_held_column<COLUMN>(panel + 1);
    } else if constexpr (COLUMN > STRIPS) {
      update_held<FIRST_SLOT, COLUMN - 4>(v_strip, panel, rows);
    }
  }

  // Copies the next panel out of the registers, if it is among the four columns from COLUMN.
  template <int COLUMN, int END = COLUMN + 4>
  DEVICE void share_held_column(int column) {
    if (column == COLUMN) {
#pragma unroll
      for (int slot = 2; slot < SLOTS; ++slot)
        write_tile(s.strips + panel_offset(COLUMN) + slot_offset(slot),
                   held[slot - 2][COLUMN - STRIPS]);
    } else if constexpr (COLUMN + 1 < END) {
      share_held_column<COLUMN + 1, END>(column);
    }
  }

  // A −= V·Wᵀ + W·Vᵀ beyond the panel.
  DEVICE void update(int panel) {
    if (tile_row(3) <= panel) return;
    const uint8_t* const v_strip = s.strips + panel_offset(panel);
    Factors rows[SLOTS];
    rows[2] = row_factors(v_strip, panel, 2), rows[3] = row_factors(v_strip, panel, 3);
    if (tile_row(2) <= panel) return update_held<3>(v_strip, panel, rows);
    update_held<2>(v_strip, panel, rows);
    int column = panel + 1;
    if (column >= STRIPS) return;
    rows[0] = row_factors(v_strip, panel, 0), rows[1] = row_factors(v_strip, panel, 1);
#pragma unroll 1
    for (; column <= tile_row(0); ++column) update_strip<0>(v_strip, column, rows);
#pragma unroll 1
    for (; column <= tile_row(1); ++column) update_strip<1>(v_strip, column, rows);
#pragma unroll 1
    for (; column < STRIPS; ++column) update_strip<2>(v_strip, column, rows);
  }
};
