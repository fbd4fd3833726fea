// Blocked Householder tridiagonalisation of up to 512 columns, a matrix an SM, never leaving it.
//
// fp16 storage (resident_storage.cuh), fp32 sums, panels of 16 columns. A column takes two barriers:
//   1. Eight row warps multiply their whole rows by the column, on tensor cores, so no sum crosses
//      warps but one scalar. Meanwhile two panel warps form the reflector and [V W]ᵀ·v.
//   2. The row warps take the panel's pending updates off their products, and form w and the next
//      column, two rows a thread.
// After each panel the row warps update their tiles, while the panel warps write out V.
// While strips are left, shared memory's bandwidth sets the pace; after that, latency does.
#include "async.cuh"
#include "registers.cuh"
#include "resident_storage.cuh"
#include "stopwatch.cuh"

// After the row warps: two that multiply by the panel, one for the reflector's scalars, and one that
// only helps to write out V.
constexpr int DOT_WARPS = 2, SCALAR_WARP = ROW_WARPS + DOT_WARPS, THREADS = 32 * (SCALAR_WARP + 2);

DEVICE void sync() { barrier_sync(1, THREADS - 32); }
DEVICE void sync_all() { barrier_sync(2, THREADS); }

struct RowWarp {
  Storage& s;
  Stopwatch watch;
  const int warp = warp_index(), slot_of_lane = threadIdx.x % 4, g = threadIdx.x % 32 / 4;
  const int own_tile = warp + ROW_WARPS * slot_of_lane;  // this thread has its rows g and g + 8
  Tile held[HELD_SLOTS][HELD_COLUMNS];
  float rest[2];

  DEVICE int tile_row(int slot) const { return warp + ROW_WARPS * slot; }
  DEVICE int slot_offset(int slot) const { return warp * TILE_BYTES + row_offset(ROW_WARPS * slot); }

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

  DEVICE void share_held_column(int column) {
#pragma unroll
    for (int slot = 2; slot < SLOTS; ++slot)
      write_tile(s.strips + panel_offset(column) + slot_offset(slot),
                 held[slot - 2][column - STRIPS]);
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

  // COUNT strips from `column`, all among the eight that cross the diagonal in slot CROSSING.
  template <int FIRST_SLOT, int CROSSING, int COUNT>
  DEVICE void multiply_strips(float (&sums)[SLOTS][4], int column) const {
    assume_not_negative(column);
    uint32_t b[2 * COUNT];
    Tile tiles[COUNT][SLOTS];
    read_operands(b, s, column);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
#pragma unroll
      for (int slot = FIRST_SLOT; slot < SLOTS; ++slot) {
        if (slot > CROSSING || (slot == CROSSING && tile_row(slot) >= column + i))
          read_tile(tiles[i][slot], s.strips + strip_offset(column + i) + slot_offset(slot));
        else
          read_transposed(tiles[i][slot], s.strips + strip_offset(tile_row(slot)) +
                                              (column + i) * TILE_BYTES + CROSSING * 16);
      }
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
#pragma unroll
      for (int slot = FIRST_SLOT; slot < SLOTS; ++slot)
        mma_f16(sums[slot], tiles[i][slot], b[2 * i], b[2 * i + 1]);
    }
  }

  template <int FIRST_SLOT, int CROSSING>
  DEVICE void multiply_eight_strips(float (&sums)[SLOTS][4], int panel) const {
    constexpr int END = ROW_WARPS * (CROSSING + 1);
    int column = max(panel, END - ROW_WARPS);
    if (column < END && column % 2) multiply_strips<FIRST_SLOT, CROSSING, 1>(sums, column++);
#pragma unroll 1
    for (; column < END; column += 2) multiply_strips<FIRST_SLOT, CROSSING, 2>(sums, column);
  }

  // Dead tiles may take part: the operands are zero there.
  template <int FIRST_SLOT, int FIRST_HELD>
  DEVICE void multiply(float (&sums)[SLOTS][4], int panel) const {
    if constexpr (FIRST_SLOT <= 1) multiply_eight_strips<FIRST_SLOT, 0>(sums, panel);
    if constexpr (FIRST_SLOT <= 2 && FIRST_HELD == STRIPS)
      multiply_eight_strips<FIRST_SLOT, 1>(sums, panel);
    // With few rows left, the sums of dead slots take the odd columns, which halves the chains.
    constexpr int ODD = FIRST_SLOT >= 2 ? 2 : 0;
#pragma unroll
    for (int column = FIRST_HELD; column < TILES; column += 2) {
      uint32_t b[4];
      read_operands(b, s, column);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
#pragma unroll
        for (int slot = SLOTS - 1; slot >= FIRST_SLOT; --slot) {
          if (slot >= 2) {
            mma_f16(sums[slot - i * ODD], held[slot & 1][column + i - STRIPS], b[2 * i], b[2 * i + 1]);
          } else {
            Tile tile;
            read_transposed(tile, s.strips + strip_offset(tile_row(slot)) + row_offset(column + i));
            mma_f16(sums[slot], tile, b[2 * i], b[2 * i + 1]);
          }
        }
      }
    }
    if constexpr (ODD) {
#pragma unroll
      for (int i = 4 * FIRST_SLOT; i < 4 * SLOTS; ++i) sums[i / 4][i % 4] += sums[i / 4 - ODD][i % 4];
    }
  }

  template <int FIRST_SLOT, int FIRST_HELD>
  DEVICE void reduce_panel(int panel) {
    uint8_t* const v_strip = s.strips + panel_offset(panel);
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int j = 0; j < 16; ++j) {
      const int k = 16 * panel + j, below = 16 * own_tile + g - (k + 1);
      float sums[SLOTS][4] = {}, product[4];
      multiply<FIRST_SLOT, FIRST_HELD>(sums, panel);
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
      const float whole = ((low.x + low.y) + (low.z + low.w)) + ((high.x + high.y) + (high.z + high.w));
      const RankTwo two = make_rank_two(h, whole - (early.x + late.x), lead_row.x - (early.y + late.y),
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

  // Picks the code that skips this warp's dead rows and most of the dead columns.
  DEVICE void reduce_any_panel(int panel) {
    if (tile_row(0) >= panel) return reduce_panel<0, 16>(panel);
    if (tile_row(1) >= panel) return reduce_panel<1, 16>(panel);
    if (tile_row(2) >= panel) return panel < 20 ? reduce_panel<2, 16>(panel) : reduce_panel<2, 20>(panel);
    if (tile_row(3) < panel) return sit_out_panel();
    if (panel < 20) return reduce_panel<3, 16>(panel);
    if (panel < 24) return reduce_panel<3, 20>(panel);
    return panel < 28 ? reduce_panel<3, 24>(panel) : reduce_panel<3, 28>(panel);
  }

  DEVICE void sit_out_panel() {
    if (threadIdx.x % 32 == 0) reinterpret_cast<float*>(s.rest_a_rest)[warp] = 0.f;
    for (int barrier = 0; barrier < 2 * 16; ++barrier) sync();
  }

  // A −= V·Wᵀ + W·Vᵀ beyond the panel.
  DEVICE void update(int panel) {
    const uint8_t* const v_strip = s.strips + panel_offset(panel);
    Tile v_rows[SLOTS], w_rows[SLOTS], v_column, w_column;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
      const int at = row_offset(max(tile_row(slot), panel));
      read_tile(v_rows[slot], v_strip + at);
      read_tile(w_rows[slot], s.w + at);
      negate(v_rows[slot]), negate(w_rows[slot]);
    }
#pragma unroll 1
    for (int column = panel + 1; column < STRIPS; ++column) {
      uint8_t* const strip = s.strips + strip_offset(column);
      read_as_factor(v_column, v_strip + row_offset(column));
      read_as_factor(w_column, s.w + row_offset(column));
      auto update_two = [&](int first_slot, bool both) {
        Tile tiles[2];
#pragma unroll
        for (int i = !both; i < 2; ++i) read_tile(tiles[i], strip + slot_offset(first_slot + i));
#pragma unroll
        for (int i = !both; i < 2; ++i)
          add_products(tiles[i], v_rows[first_slot + i], w_column, w_rows[first_slot + i], v_column);
#pragma unroll
        for (int i = !both; i < 2; ++i) write_tile(strip + slot_offset(first_slot + i), tiles[i]);
      };
      update_two(2, true);
      if (tile_row(0) >= column) update_two(0, true);
      else if (tile_row(1) >= column) update_two(0, false);
    }
    update_held(panel, v_strip, v_rows, w_rows);
  }

  template <int COLUMN = TILES - 1>
  DEVICE void update_held(int panel, const uint8_t* v_strip, const Tile (&v_rows)[SLOTS],
                          const Tile (&w_rows)[SLOTS]) {
    if constexpr (COLUMN >= STRIPS) {
      if (COLUMN <= panel) return;
      constexpr int column = COLUMN;
      Tile v_column, w_column;
      read_as_factor(v_column, v_strip + row_offset(column));
      read_as_factor(w_column, s.w + row_offset(column));
      // A dead row gets the panel's own row once more: harmless, and cheaper than a branch.
#pragma unroll
      for (int slot = 2; slot < SLOTS; ++slot)
        add_products(held[slot - 2][column - STRIPS], v_rows[slot], w_column, w_rows[slot], v_column);
      if (column == panel + 1) share_held_column(column);
      update_held<COLUMN - 1>(panel, v_strip, v_rows, w_rows);
    }
  }
};

// Dot warp `part` has the panel's columns 8·part to 8·part + 7, one for each quad.
DEVICE void multiply_by_panel(Storage& s, int part, int panel, int j) {
  const int lane = threadIdx.x % 32, quarter = lane / 8, column = 8 * part + lane / 4;
  const uint8_t* const rows = (quarter % 2 ? s.w : s.strips + panel_offset(panel)) +
                              element_offset(quarter / 2 * 8, 8 * part + lane % 8);
  float dots[2][4] = {};
  if (j > 8 * part) {
#pragma unroll
    for (int group = TILES - 4; group >= 0; group -= 4) {
      uint32_t b[2][4];
      Tile a[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (i % 2 == 0) read_operands(b[i / 2], s, group + i);
        ldmatrix(a[i], rows + row_offset(group) + max(i, panel - group) * TILE_BYTES);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) mma_f16(dots[i % 2], a[i], b[i / 2][i % 2 * 2], b[i / 2][i % 2 * 2 + 1]);
      if (group <= panel) break;
    }
  }
  auto total = [&](int i) { return column < j ? dots[0][i] + dots[1][i] : 0.f; };
  const float v_rest = total(0), v_lead = total(1), w_rest = total(2), w_lead = total(3);

  // The lanes of a quad sum one each of the three amounts in `pending`.
  const bool odd = lane % 2, late = lane / 2 % 2;
  float pending = (late ? v_lead : v_rest) * (late || odd ? w_lead : w_rest);
  pending = odd ? pending + v_lead * w_rest : 2.f * pending;
#pragma unroll
  for (int step = 4; step < 32; step *= 2) pending += __shfl_xor_sync(FULL_WARP, pending, step);
  if (lane < 4) (&s.pending[part].x)[lane] = pending;

  barrier_sync(3, 32 * (DOT_WARPS + 1));
  const float scale = late ? 0.f : s.reflector.scale, lead = late ? 1.f : s.reflector.lead;
  s.coefficients.rows[late][16 * odd + column] =
      pack_half2(scale * (odd ? v_rest : w_rest) + lead * (odd ? v_lead : w_lead), 0.f);
}

DEVICE Reflector form_reflector(Storage& s) {
  const int lane = threadIdx.x % 32;
  const float head = s.top[1];
  float squares[4] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint8_t* const at = s.operands[0] + vector_offset(16 * half + lane / 2) + lane % 2 * 16;
    const Words<uint4> eight{*reinterpret_cast<const uint4*>(at)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 x = unpack_half2(eight.word[i]);
      squares[i] += x.x * x.x + x.y * x.y;
    }
  }
  const float rest_square = tensor_sum((squares[0] + squares[1]) + (squares[2] + squares[3]));
  const Reflector h = make_reflector<true>(head, rest_square);
  if (lane == 0) s.reflector = h;
  barrier_arrive(3, 32 * (DOT_WARPS + 1));
  return h;
}

DEVICE void set_unit(Storage& s, int row, uint16_t value) {
  if (row < 16 * TILES)
    reinterpret_cast<uint16_t*>(s.operands[1] + vector_offset(row / 16))[row % 16] = value;
}

// `padded` is the whole matrix's size, in whole tiles; its last 512 columns at most are left.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    resident(const uint4* __restrict__ packed, int blocks, int padded, uint16_t* reflectors,
             float* taus, float* diagonal, float* offdiagonal, uint32_t* laps) {
  DYNAMIC_SHARED(shared);
  Storage& s = pinned(*reinterpret_cast<Storage*>(shared));
  const int warp = warp_index(), lane = threadIdx.x % 32;
  const int skipped = padded - 16 * TILES, first = max(0, -skipped / 16);

  if (warp < ROW_WARPS) {
    raise_registers_to<224>();
    RowWarp rows{s, Stopwatch(laps)};
    rows.load(packed + static_cast<int64_t>(blockIdx.x) * blocks * BLOCK_VECTORS, first);
    sync_all();
    rows.watch.lap(first, 6);
#pragma unroll 1
    for (int panel = first; panel < TILES; ++panel) {
      assume_not_negative(panel);
      rows.reduce_any_panel(panel);
      rows.update(panel);
      rows.watch.lap(panel, 5);
      sync_all();
      rows.watch.lap(panel, 7);
    }
    return;
  }

  lower_registers_to<56>();
  const int64_t origin = static_cast<int64_t>(blockIdx.x) * padded + skipped;
  const int thread = threadIdx.x - 32 * ROW_WARPS;
  Stopwatch watch(laps);
  for (int i = thread; i < sizeof(s.w) / 16; i += 128) reinterpret_cast<uint4*>(s.w)[i] = make_uint4(0, 0, 0, 0);
  for (int row = thread; row < 16 * TILES; row += 128) set_unit(s, row, row == 16 * first + 1 ? HALF_ONE : 0);
  sync_all();
  if (warp < SCALAR_WARP) {
#pragma unroll 1
    for (int k = 16 * first; k < 16 * TILES; ++k) {
      assume_not_negative(k);
      watch.lap(k / 16, 4);
      multiply_by_panel(s, warp - ROW_WARPS, k / 16, k % 16);
      watch.lap(k / 16, 0);
      sync();
      if (thread < 2) set_unit(s, k + 1 + thread, thread ? HALF_ONE : 0);
      sync();
      if (k % 16 == 15) sync_all();
    }
    return;
  }
#pragma unroll 1
  for (int panel = first; panel < TILES; ++panel) {
#pragma unroll 1
    for (int k = 16 * panel; k < 16 * panel + 16 && warp == SCALAR_WARP; ++k) {
      watch.lap(panel, 4);
      const float on_diagonal = s.top[0];
      const Reflector h = form_reflector(s);
      watch.lap(panel, 0);
      sync();
      if (lane == 0) diagonal[origin + k] = on_diagonal, offdiagonal[origin + k] = h.offdiagonal, taus[origin + k] = h.tau;
      sync();
    }
    barrier_sync(4, 64);
    const uint8_t* const strip = s.strips + panel_offset(panel);
    write_reflectors(reflectors + (origin + 16 * panel) * padded + skipped, padded, -skipped / 8, 2 * TILES,
                     warp - SCALAR_WARP, [&](int piece) {
                       return piece < 2 * panel ? nullptr : strip + row_offset(piece / 2) + piece % 2 * 128;
                     });
    sync_all();
  }
}
