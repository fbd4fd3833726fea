// The row warps of resident.cu: they keep the tiles, multiply by them, finish each column and
// apply each panel's updates.
#pragma once
#include "resident_storage.cuh"
#include "stopwatch.cuh"

struct RowWarp {
  Storage& s;
  Stopwatch watch;
  const int warp = warp_index(), slot_of_lane = threadIdx.x % 4, g = threadIdx.x % 32 / 4;
  const int own_tile = warp + ROW_WARPS * slot_of_lane;  // this thread has its rows g and g + 8
  Tile held[HELD_SLOTS][HELD_COLUMNS];
  float rest[2];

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

    const uint8_t* tile = s.strips + panel_offset(first) + row_offset(own_tile);
    float column[2] = {0.f, 0.f};
    if (own_tile >= first)
      for (int half = 0; half < 2; ++half)
        column[half] = half_to_float(
            *reinterpret_cast<const uint16_t*>(tile + element_offset(g + 8 * half, 0)));
    share_column(16 * first, column);
  }

  // Splits column k into its diagonal element, its head and its rest.
  DEVICE void share_column(int k, const float (&column)[2]) {
    const int below = 16 * own_tile + g - k;
    const uint32_t pair = pack_half2(below > 1 ? column[0] : 0.f, below > -7 ? column[1] : 0.f);
    store_apart(s.operands[0] + vector_offset(own_tile) + 2 * g, 16, pair);
    const bool upper = below >= 0;
    const uint32_t place = upper ? below : below + 8;
    if (place < 2) s.top[place] = upper ? column[0] : column[1];
    rest[0] = unpack_half2(pair).x, rest[1] = unpack_half2(pair).y;
  }

  // What a row warp reads at a time: two held columns, or one strip.
  struct Batch {
    uint32_t b[4];
    Tile tiles[SLOTS];
  };

  // This lane's rows for ldmatrix, but for a constant.
  struct Origins {
    const uint8_t* operands;
    const uint8_t* in_rows;
    const uint8_t* in_own_strips[2];
  };

  template <int FIRST_SLOT, int COLUMN>
  DEVICE void read_batch(Batch& batch, const Batch& last, const Origins& at) const {
    // An odd strip fetches its left neighbour's operands too.
    if constexpr (COLUMN >= STRIPS || COLUMN % 2)
      ldmatrix(batch.b, at.operands + vector_offset(COLUMN & ~1));
    else
      batch.b[0] = last.b[0], batch.b[1] = last.b[1];
#pragma unroll
    for (int slot = FIRST_SLOT; slot < (COLUMN >= STRIPS ? 2 : SLOTS); ++slot) {
      const uint8_t* const mirrored = at.in_own_strips[slot % 2] + row_offset(COLUMN);
      if (COLUMN >= STRIPS) {
        ldmatrix(batch.tiles[slot], mirrored);
        ldmatrix(batch.tiles[slot + 2], mirrored + TILE_BYTES);
      } else if (slot > COLUMN / ROW_WARPS ||
                 (slot == COLUMN / ROW_WARPS && warp >= COLUMN % ROW_WARPS)) {
        ldmatrix_trans(batch.tiles[slot],
                       at.in_rows + strip_offset(COLUMN) + row_offset(ROW_WARPS * slot));
      } else {
        ldmatrix(batch.tiles[slot], mirrored);
      }
    }
  }

  // From COLUMN leftwards to the panel, always reading one batch ahead. A dead column may take
  // part among the held ones: the operands are zero there.
  template <int FIRST_SLOT, int COLUMN>
  DEVICE void multiply_from(float (&sums)[SLOTS][4], int panel, const Batch& batch,
                            const Origins& at) const {
    constexpr int NEXT = COLUMN > STRIPS ? COLUMN - 2 : COLUMN - 1;
    constexpr int LEAST =
        FIRST_SLOT ? ROW_WARPS * (FIRST_SLOT - 1) + 1 : 0;  // panel, for this slot
    Batch next;
    if constexpr (COLUMN > LEAST) read_batch<FIRST_SLOT, NEXT>(next, batch, at);
    if constexpr (COLUMN >= STRIPS) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
#pragma unroll
        for (int slot = SLOTS - 1; slot >= FIRST_SLOT; --slot)
          mma_f16(sums[FIRST_SLOT < 2 ? slot : slot - 2 * i - (FIRST_SLOT == 3 && COLUMN % 4)],
                  slot >= 2 ? held[slot & 1][COLUMN + i - STRIPS] : batch.tiles[slot % 2 + 2 * i],
                  batch.b[2 * i], batch.b[2 * i + 1]);
      }
    } else {
#pragma unroll
      for (int slot = FIRST_SLOT; slot < SLOTS; ++slot)
        mma_f16(sums[slot], batch.tiles[slot], batch.b[COLUMN % 2 * 2],
                batch.b[COLUMN % 2 * 2 + 1]);
    }
    constexpr bool MAY_END = COLUMN < ROW_WARPS * (FIRST_SLOT + 1);
    if constexpr (COLUMN > LEAST)
      if (!MAY_END || COLUMN > panel) multiply_from<FIRST_SLOT, NEXT>(sums, panel, next, at);
  }

  template <int FIRST_SLOT>
  DEVICE void multiply(float (&sums)[SLOTS][4], int panel) const {
    const Origins at{s.strips + opaque(operands_offset()),
                     s.strips + opaque(warp * TILE_BYTES + lane_offset()),
                     {s.strips + opaque(strip_offset(tile_row(0)) + swapped_lane_offset()),
                      s.strips + opaque(strip_offset(tile_row(1)) + swapped_lane_offset())}};
    Batch batch;
    read_batch<FIRST_SLOT, TILES - 2>(batch, batch, at);
    multiply_from<FIRST_SLOT, TILES - 2>(sums, panel, batch, at);
    // An mma's latency is that of four, so the live slots have borrowed the dead ones' sums.
#pragma unroll
    for (int i = 0; i < 4 && FIRST_SLOT >= 2; ++i) {
      sums[2][i] += sums[0][i], sums[3][i] += sums[1][i];
      if (FIRST_SLOT == 3) sums[3][i] += sums[2][i];
    }
  }

  template <int FIRST_SLOT>
  DEVICE void reduce_panel(int panel) {
    uint8_t* const v_strip = s.strips + panel_offset(panel);
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int j = 0; j < 16; ++j) {
      const int k = 16 * panel + j, below = 16 * own_tile + g - (k + 1);
      float sums[SLOTS][4] = {}, product[4];
      multiply<FIRST_SLOT>(sums, panel);
      keep_own<FIRST_SLOT>(product, sums);
      watch.lap(panel, 0);
      Tile v_tiles[SLOTS], w_tiles[SLOTS];
#pragma unroll
      for (int slot = FIRST_SLOT; slot < SLOTS; ++slot) {
        read_tile(v_tiles[slot], v_strip + slot_offset(slot));
        read_tile(w_tiles[slot], s.w + slot_offset(slot));
      }
      if (below == 0) s.lead_row = make_float2(product[0], product[1]);
      if (below == -8) s.lead_row = make_float2(product[2], product[3]);
      const float share = tensor_sum(rest[0] * product[0] + rest[1] * product[2]);
      if (lane == 0) reinterpret_cast<float*>(s.rest_a_rest)[warp] = share;
      watch.lap(panel, 1);
      sync();
      watch.lap(panel, 2);

      float pending[4];
      pending_updates<FIRST_SLOT>(pending, s.coefficients, v_tiles, w_tiles);
      const float4 low = s.rest_a_rest[0], high = s.rest_a_rest[1];
      const float4 early = s.pending[0], late = s.pending[1];
      const float2 lead_row = s.lead_row;
      const Reflector h = s.reflector;
      const float whole =
          ((low.x + low.y) + (low.z + low.w)) + ((high.x + high.y) + (high.z + high.w));
      const RankTwo two =
          make_rank_two(h, whole - (early.x + late.x), lead_row.x - (early.y + late.y),
                        lead_row.y - (early.z + late.z));

      float next[2];
      RowStep rows[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float a_rest = product[2 * half], column = product[2 * half + 1];
        const float av = h.scale * a_rest + h.lead * column - pending[2 * half];
        rows[half] = step_row(h, two, below + 8 * half, h.scale * rest[half], av,
                              column - pending[2 * half + 1]);
        next[half] = rows[half].next;
      }
      share_column(k + 1, next);
      __syncwarp();  // the warp has read the tiles that it now writes
      if (slot_of_lane >= FIRST_SLOT) {
        const int at = row_offset(own_tile) + element_offset(g, j);
        store_apart(v_strip + at, 128, pack_half2(rows[0].v, rows[1].v));
        store_apart(s.w + at, 128, pack_half2(rows[0].w, rows[1].w));
      }
      watch.lap(panel, 3);
      sync();
      watch.lap(panel, 4);
    }
  }

  // Picks the code that skips this warp's dead rows.
  DEVICE void reduce_any_panel(int panel) {
    if (tile_row(0) >= panel) return reduce_panel<0>(panel);
    if (tile_row(1) >= panel) return reduce_panel<1>(panel);
    if (tile_row(2) >= panel) return reduce_panel<2>(panel);
    if (tile_row(3) >= panel) return reduce_panel<3>(panel);
    sit_out_panel();
  }

  DEVICE void sit_out_panel() {
    if (threadIdx.x % 32 == 0) reinterpret_cast<float*>(s.rest_a_rest)[warp] = 0.f;
    for (int barrier = 0; barrier < 2 * 16; ++barrier) sync();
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
