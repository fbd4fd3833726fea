// The row warps of block_f16.cu: they multiply by each column, and finish it, two rows a thread.
#pragma once
#include "block_f16_symv.cuh"
#include "cycle_counters.cuh"

struct RowWarp {
  SharedStorage& s;
  CycleCounters cycles;
  RowTiles tiles{s};
  const int warp = tiles.warp, slot_of_lane = threadIdx.x % 4, g = threadIdx.x % 32 / 4;
  const int own_tile = warp + ROW_WARPS * slot_of_lane;  // this thread has its rows g and g + 8
  const int in_operands = kept(operands_offset()),
            own_operand = kept(vector_offset(own_tile) + 2 * g);
  const int own_lane = kept(threadIdx.x % 32);
  float tail[2];

  DEVICE void load(const uint4* packed, int first) {
    tiles.load(packed, first);
    const uint8_t* tile = s.strips + panel_offset(first) + row_offset(own_tile);
    float column[2] = {0.f, 0.f};
    if (own_tile >= first)
      for (int half = 0; half < 2; ++half)
        column[half] = half_to_float(
            *reinterpret_cast<const uint16_t*>(tile + element_offset(g + 8 * half, 0)));
    share_column(16 * (own_tile - first) + g, column);
  }

  // Splits a column into its diagonal element, alpha and its tail. Row g is this far `below` the
  // diagonal.
  DEVICE void share_column(int below, const float (&column)[2]) {
    const uint32_t pair = pack_half2(below > 1 ? column[0] : 0.f, below > -7 ? column[1] : 0.f);
    store_strided(s.operands[0] + own_operand, 16, pair);
    const bool upper = below >= 0;
    const uint32_t place = upper ? below : below + 8;
    if (place < 2) s.top[place] = upper ? column[0] : column[1];
    tail[0] = unpack_half2(pair).x, tail[1] = unpack_half2(pair).y;
  }

  template <int FIRST_SLOT, bool WITH_STRIPS>
  DEVICE void multiply_whole_tiles(float (&product)[4], const uint8_t* operands, int panel) const {
    RowSums sums = {};
    multiply_held<FIRST_SLOT, !WITH_STRIPS>(tiles, operands, sums, panel);
    if constexpr (WITH_STRIPS) multiply_diagonal<FIRST_SLOT>(tiles, operands, sums);
    keep_own<FIRST_SLOT>(product, sums, own_lane);
  }

  template <int FIRST_SLOT>
  DEVICE void multiply_strips(float (&product)[4], const uint8_t* operands, int panel) const {
    const uint32_t lane = opaque(own_lane);
    // A power of two above the warp's tail, whose inverse fp16 can hold. The reflector's scale
    // would do too, but it comes late.
    const float largest = fmaxf(fmaxf(fabsf(tail[0]), fabsf(tail[1])), 0x1p-16f);
    const uint32_t exponent = __reduce_max_sync(FULL_WARP, __float_as_uint(largest) >> 23) + 1;
    if (lane == 0) s.scales[warp % 4][warp / 4] = __uint_as_float(exponent << 23);
    const uint32_t inverse_twice = (127 + 15 - exponent) * 0x04000400u;
    RowSums sums = {};
    StripProducts<FIRST_SLOT>{sums,
                              warp,
                              panel,
                              operands,
                              s.strips + warp * TILE_BYTES + 16 * lane,
                              s.mirrored[warp] + lane,
                              lane / 8}
        .multiply(s.operands[0] + 32 * warp + lane / 8 * vector_offset(ROW_WARPS) + lane % 2 * 16,
                  inverse_twice);
    keep_own<FIRST_SLOT>(product, sums, lane);
  }

  // Leaves A·tail and column k + 1 in `product`, as an mma does, but for `mirrored_products`.
  // Returns this thread's share of tailᵀ·A·tail.
  template <int FIRST_SLOT, bool WITH_STRIPS>
  DEVICE float multiply(float (&product)[4], int panel) const {
    const uint8_t* const operands = s.strips + opaque(in_operands);
    multiply_whole_tiles<FIRST_SLOT, WITH_STRIPS>(product, operands, panel);
    if constexpr (!WITH_STRIPS) return tail[0] * product[0] + tail[1] * product[2];
    float of_strips[4];  // These count twice, once for their mirror image.
    multiply_strips<FIRST_SLOT>(of_strips, operands, panel);
#pragma unroll
    for (int i = 0; i < 4; ++i) product[i] += of_strips[i];
    return tail[0] * (product[0] + of_strips[0]) + tail[1] * (product[2] + of_strips[2]);
  }

  DEVICE static float sum_of_warps(const float4 (&partials)[2]) {
    const float4 low = partials[0], high = partials[1];
    return ((low.x + low.y) + (low.z + low.w)) + ((high.x + high.y) + (high.z + high.w));
  }

  template <int FIRST_SLOT, bool WITH_STRIPS>
  DEVICE void reduce_panel(int panel) {
    const int lane = own_lane;
    const int in_tiles = kept(warp * TILE_BYTES + lane_offset());
    const int in_v_tiles = kept(in_tiles + panel_offset(panel));
    const uint16_t* const coefficients = s.coefficients.rows[0];
    const int as_left = kept(left_coefficients(lane));
    const int as_right = kept(right_coefficients(lane));
    const bool lives = lane % 4 >= FIRST_SLOT;
    const int own = row_offset(own_tile) + element_offset(g, 0);
    int own_w = kept(own), own_v = own_w + panel_offset(panel);
    int below = kept(16 * (own_tile - panel) + g - 1);  // of row g, under row k + 1
#pragma unroll 1
    for (int j = 0; j < 16; ++j, --below) {
      float product[4], partials[1 + WITH_STRIPS];
      partials[0] = multiply<FIRST_SLOT, WITH_STRIPS>(product, panel);
      // Row k + 1 has only part of its product yet, but the column is its mirror image.
      if constexpr (WITH_STRIPS) partials[1] = tail[0] * product[1] + tail[1] * product[3];
      cycles.mark(panel, 0);
      const uint8_t *const v_rows = s.strips + opaque(in_v_tiles), *const w_rows =
                                                                       s.w + opaque(in_tiles);
      Tile v_tiles[SLOTS], w_tiles[SLOTS];
#pragma unroll
      for (int slot = FIRST_SLOT; slot < SLOTS; ++slot) {
        ldmatrix_trans(v_tiles[slot], v_rows + row_offset(ROW_WARPS * slot));
        ldmatrix_trans(w_tiles[slot], w_rows + row_offset(ROW_WARPS * slot));
      }
      if (below == 0) s.lead_row = make_float2(product[0], product[1]);
      if (below == -8) s.lead_row = make_float2(product[2], product[3]);
      tensor_sums(partials);
      if (lane == 0) reinterpret_cast<float*>(s.tail_a_tail)[warp] = partials[0];
      if (lane == 0 && WITH_STRIPS)
        reinterpret_cast<float*>(s.lead_a_tail)[warp] = partials[WITH_STRIPS];
      cycles.mark(panel, 1);
      sync();
      cycles.mark(panel, 2);

      uint32_t left[4], right[4];
      ldmatrix(right, coefficients + as_right);
      ldmatrix(left, coefficients + as_left);
      const Reflector h = s.reflector;
      const float2 lead_row = s.lead_row;
      const float tail_a_tail = sum_of_warps(s.tail_a_tail);
      const float a_tail_lead = WITH_STRIPS ? sum_of_warps(s.lead_a_tail) : lead_row.x;
      const Rank2Update update =
          make_rank2_update(h, tail_a_tail, a_tail_lead, lead_row.y, pending_scalars(left, right));
      float pending[4];
      pending_updates<FIRST_SLOT>(pending, right, v_tiles, w_tiles, lane);
      if constexpr (FIRST_SLOT < 2) {
        const float2 mirrored = mirrored_products(s, warp, opaque(lane), h.scale);
        pending[0] -= mirrored.x, pending[2] -= mirrored.y;
      }

      float next[2];
      RowStep rows[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float a_tail = product[2 * half], column = product[2 * half + 1];
        const float av = h.scale * a_tail + h.lead * column - pending[2 * half];
        rows[half] = step_row(h, update, below + 8 * half, h.scale * tail[half], av,
                              column - pending[2 * half + 1]);
        next[half] = rows[half].next;
      }
      const uint32_t v = pack_half2(rows[0].v, rows[1].v), w = pack_half2(rows[0].w, rows[1].w);
      if (lives) store_strided(s.strips + own_v, 128, v);
      if (lives) store_strided(s.w + own_w, 128, w);
      share_column(below, next);
      const int step = j == 7 ? element_offset(0, 8) - element_offset(0, 7) : element_offset(0, 1);
      own_v += step, own_w += step;
      cycles.mark(panel, 3);
      sync();
      cycles.mark(panel, 4);
    }
  }

  // Picks the code that skips this warp's dead rows.
  DEVICE void reduce_any_panel(int panel) {
    if (tiles.tile_row(0) >= panel) return reduce_panel<0, true>(panel);
    if (tiles.tile_row(1) >= panel) return reduce_panel<1, true>(panel);
    if (panel < STRIPS) return reduce_panel<2, true>(panel);
    if (tiles.tile_row(2) >= panel) return reduce_panel<2, false>(panel);
    if (tiles.tile_row(3) >= panel) return reduce_panel<3, false>(panel);
    if (threadIdx.x % 32 == 0) reinterpret_cast<float*>(s.tail_a_tail)[warp] = 0.f;
#pragma unroll 1
    for (int j = 0; j < 16; ++j) sync(), sync();
  }
};
