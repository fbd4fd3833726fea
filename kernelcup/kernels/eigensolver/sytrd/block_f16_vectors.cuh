// The vector warps of block_f16.cu: all of latrd but the symv, for LIVE_SLOTS slots.
//
// The matrix warps idle from their last sum to the next tail. So all that doesn't need the sums is
// done in `prepare`, beside the symv, and all that the next tail doesn't need comes after it.
#pragma once
#include "cycle_counters.cuh"
#include "block_f16_storage.cuh"

template <int LIVE_SLOTS>
struct VectorWarp {
  static constexpr int LIVE_PASSES = passes_of(LIVE_SLOTS);
  // Tiles of the panel that `prepare` has the registers to read early.
  static constexpr int AHEAD_TILES = 2 * (VECTOR_REGISTERS / 8 - 7 - LIVE_PASSES);
  typedef RowSums<LIVE_PASSES> Sums;
  typedef uint32_t Pairs[LIVE_PASSES];
  typedef float Rows[LIVE_PASSES][2];

  SharedStorage& s;
  const int owner, lane, live;
  CycleCounters& cycles;
  // This lane's rows in the panel: for a column as Pairs, for a tile of V, and for the lead row.
  uint8_t* const in_column = kept(s.column(V) + owner * OWNER_BYTES + run_offset());
  const uint8_t* const in_tile = kept(s.column(V) + owner * OWNER_BYTES + panel_lane(lane, false));
  const uint16_t* const in_lead_tile = kept(reinterpret_cast<const uint16_t*>(s.column(lane)) +
                                            16 * (owner * SLOTS + LIVE_SLOTS - 1));
  int below = kept(16 * (live - 1 - owner - lane % 4 * OWNERS) + lane / 4 - 1);
  Pairs tail, masks;  // which cut the next tail from its column

  // The step in the making. With p = tau·A·v = `base` + `per_sum`·(A·tail), w is p − shift·v.
  Rows v, base, per_sum, column;
  float lead, shift, shift_per_square, p_lead;

  DEVICE int run_offset() const { return lane % (8 * LIVE_PASSES) * 16; }

  // How far a row is below row k + 1. In a pass that starts beyond the next tile, any 2 will do.
  DEVICE int depth(int pass, int half) const {
    return 4 * pass + 4 < LIVE_SLOTS - 1 ? 2 : below + 8 * half - 64 * OWNERS * pass;
  }

  DEVICE void store_column(int index, const Pairs& pairs) const {
    stmatrix_trans(in_column + index * PITCH, pairs);
  }

  // For the tail under the row that is `ahead` of row k + 1.
  DEVICE void choose_masks(int ahead) {
#pragma unroll
    for (int pass = 0; pass < LIVE_PASSES; ++pass)
      masks[pass] = depth(pass, 0) > ahead ? ~0u : depth(pass, 1) > ahead ? 0xffff0000u : 0;
  }

  // Sends the tail of the panel's column j to the matrix warps.
  // With j = 16 it does no harm, and costs less than a branch.
  DEVICE void share(int j, const Rows& rows) {
    Pairs whole;
#pragma unroll
    for (int pass = 0; pass < LIVE_PASSES; ++pass) {
      whole[pass] = pack_half2(rows[pass][0], rows[pass][1]);
      tail[pass] = whole[pass] & masks[pass];
    }
    stmatrix_trans(s.tail[owner] + run_offset(), tail);
    if (j < 16) barrier_arrive(TAIL, THREADS);
    store_column(CURRENT, whole);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      if (depth(LIVE_PASSES - 1, half) == -1) s.diagonal[j] = rows[LIVE_PASSES - 1][half];
  }

  // Sends out this warp's part of [V W]ᵀ·tail, and the lead row if it has that.
  template <int WIDTH>
  DEVICE void send_dots(int j) const {
    __syncwarp();
    const bool leads = owner == (j < 15 ? live - 1u : live - 2u) % OWNERS;
    const uint16_t element = in_lead_tile[j < 15 ? j + 1 : (live - 1u) % OWNERS ? 0 : -16];
    // The one tile of a narrow panel has CURRENT in place of W's column 7.
    const int upper = WIDTH == 2 ? 0 : lane / 8 % 2 * (lane % 8 < 7 ? 8 : 16) * PITCH;
    const uint8_t* const rows =
        anew(in_tile - panel_lane(lane, false) + panel_lane(lane, true) + upper);
    const uint8_t* const x = anew(s.tail[owner] + lane / 8 * 16);
    float sums[2][4] = {};
    uint32_t b[4];
#pragma unroll
    for (int slot = 0; slot < LIVE_SLOTS; ++slot) {
      if (slot % 2 == 0) ldmatrix(b, x + 32 * slot);
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) {
        Tile tile;
        ldmatrix(tile, rows + 32 * slot + i * W * PITCH);
        mma_f16(sums[WIDTH == 2 ? i : slot % 2], tile, b[slot % 2 * 2], b[slot % 2 * 2 + 1]);
      }
    }
    if (leads) s.lead_row[lane] = half_to_float(element);
    const float of_v = sums[0][0] + sums[1][0], of_w = sums[0][2] + sums[1][2];
    s.dots[lane % 4 * 8 + lane / 4].of[owner] =
        WIDTH == 2 ? select_in_quad(lane, sums[0][0], sums[0][2], sums[1][0], sums[1][2])
        : lane & 2 ? of_w
                   : of_v;
  }

  // Forms the reflector (larfg), and beside that the panel's share of A·tail and of column k + 1.
  template <int WIDTH>
  DEVICE void prepare(int j) {
    barrier_sync(DOTS, 32 * OWNERS);
    const float square = s.dots[CURRENT].sum();
    const float dot = s.dots[lane].sum(), in_lead_row = s.lead_row[lane];
    const float alpha = s.lead_row[CURRENT], next_diagonal = s.lead_row[j];
    // A power of two above the tail's length keeps the coefficients in fp16's range. V's column j
    // is still the matrix's column k + 1, so it gets a one.
    const uint32_t bound = (__float_as_uint(square) >> 1) + 0x20400000u & 0x7f800000u;
    const float length = __uint_as_float(bound), per_length = __uint_as_float(0x7f000000u - bound);
    const uint32_t pair = pack_half2((lane % 16 < j ? dot : 0.f) * per_length,
                                     lane % 16 < j ? in_lead_row : lane == W + j);
    const uint8_t* const rows = anew(in_tile + (WIDTH == 2 ? 0 : lane / 16 * 8 * PITCH));
    constexpr int AHEAD = AHEAD_TILES / WIDTH;
    Tile tiles[LIVE_SLOTS][WIDTH];
    const auto read = [&](int slot) {
      for (int i = 0; i < WIDTH; ++i)
        ldmatrix_trans(tiles[slot][i], rows + 32 * slot + i * W * PITCH);
    };
#pragma unroll
    for (int slot = 0; slot < min(AHEAD, LIVE_SLOTS); ++slot) read(slot);
    uint16_t* const coefficients = s.coefficients[owner].rows[0];
    store_strided(coefficients + (lane ^ 16), sizeof(Coefficients) / 2, pair);
    __syncwarp();
    uint32_t left[4], right[4];
    ldmatrix(right, coefficients + right_coefficients(lane));
    ldmatrix(left, coefficients + left_coefficients(lane));
    const float a_tail_lead = __shfl_sync(FULL_WARP, dot, j);
    const Reflector h = make_reflector<true>(alpha, square);
    float pending[4] = {};
    mma_f16(pending, left, right[0], right[1]);
    if (owner == 0 && lane == 0) s.taus[j] = h.tau, s.offdiagonal[j] = h.offdiagonal;

    float products[LIVE_PASSES][4];
#pragma unroll
    for (int slot = 0; slot < LIVE_SLOTS; ++slot) {
      float sums[4] = {};
      if (slot >= AHEAD) read(slot);
#pragma unroll
      for (int i = 0; i < WIDTH; ++i)
        mma_f16(sums, tiles[slot][i], right[2 * i], right[WIDTH == 2 ? 2 * i + 1 : 2]);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (slot % 4 == 0 || lane % 4 == slot % 4) products[slot / 4][i] = sums[i];
    }
    const Rank2Update update = make_rank2_update(h, 2.f * length * length * pending[0],
                                                 a_tail_lead + length * (pending[1] + pending[2]),
                                                 next_diagonal + 2.f * pending[3]);
    const float factor = h.tau * h.scale;
    lead = h.lead, shift_per_square = 0.5f * factor * factor;
    choose_masks(1);
    shift = update.shift, p_lead = update.w_lead + shift * lead;
#pragma unroll
    for (int i = 0; i < 2 * LIVE_PASSES; ++i) {
      const int pass = i / 2, half = i % 2;
      const float2 x = unpack_half2(tail[pass]);
      v[pass][half] = depth(pass, half) == 0 ? lead : h.scale * (half ? x.y : x.x);
      column[pass][half] = products[pass][2 * half + 1];
      const bool lives = depth(pass, half) >= 0;
      const float of_panel = length * products[pass][2 * half];
      base[pass][half] = lives ? factor * of_panel + h.tau * lead * column[pass][half] : 0.f;
      per_sum[pass][half] = lives ? factor : 0.f;
    }
  }

  DEVICE void finish(int j) {
    barrier_sync(SUMS, THREADS);
    cycles.mark(live - 1, 2);
    Rows sums[2];
#pragma unroll
    for (int source = 0; source < SOURCES; ++source) {
      const Sums part = reinterpret_cast<const Sums*>(s.sums[owner][source])[lane];
#pragma unroll
      for (int i = 0; i < 2 * LIVE_PASSES; ++i) {
        float& sum = sums[source % 2][i / 2][i % 2];
        sum = part.at[i % 2][i / 2] + (source < 2 ? -0.f : sum);
      }
    }
    barrier_sync(SQUARE, THREADS);
    float tail_a_tail = s.tail_a_tail[0].sum();
    if constexpr (GROUPS > 1) tail_a_tail += s.tail_a_tail[GROUPS - 1].sum();
    shift += shift_per_square * tail_a_tail;
    const float along_v = 2.f * lead * shift - p_lead;
    Rows p, next;
#pragma unroll
    for (int i = 0; i < 2 * LIVE_PASSES; ++i) {
      const int pass = i / 2, half = i % 2;
      const float sum = sums[0][pass][half] + sums[1][pass][half];
      p[pass][half] = base[pass][half] + per_sum[pass][half] * sum;
      next[pass][half] = (column[pass][half] - lead * p[pass][half]) + along_v * v[pass][half];
    }
    --below;
    share(j + 1, next);
    cycles.mark(live - 1, 3);
    Pairs of_v, of_w;
#pragma unroll
    for (int pass = 0; pass < LIVE_PASSES; ++pass) {
      of_v[pass] = pack_half2(v[pass][0], v[pass][1]);
      of_w[pass] = pack_half2(shift * v[pass][0] - p[pass][0], shift * v[pass][1] - p[pass][1]);
    }
    store_column(V + j, of_v), store_column(W + j, of_w);
  }

  // The panel is WIDTH tiles wide. Until column 8, what counts of V and W fits in one.
  template <int WIDTH>
  DEVICE void reduce_columns(int first, int end) {
#pragma unroll 1
    for (int j = first; j < end; ++j) {
      assume_not_negative(j);
      send_dots<WIDTH>(j);
      cycles.mark(live - 1, 0);
      prepare<WIDTH>(j);
      cycles.mark(live - 1, 1);
      masks[LIVE_PASSES - 1] = opaque(int(masks[LIVE_PASSES - 1]));
      schedule_fence();
      finish(j);
    }
  }

  DEVICE void reduce_panel() {
    Pairs pairs;
    Rows first;
    ldmatrix_trans(pairs, in_column + FIRST * PITCH);
#pragma unroll
    for (int pass = 0; pass < LIVE_PASSES; ++pass)
      first[pass][0] = unpack_half2(pairs[pass]).x, first[pass][1] = unpack_half2(pairs[pass]).y;
    choose_masks(0);
    share(0, first);
    reduce_columns<1>(0, 8);
    reduce_columns<2>(8, 16);
  }
};
