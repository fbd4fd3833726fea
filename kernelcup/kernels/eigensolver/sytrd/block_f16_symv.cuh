// A matrix warp's part of A·tail in block_f16.cu, as straight code for LIVE tile columns.
//
// An mma sums only along a tile's rows. So the sums down its columns, which stand for its mirror
// image, start as packed fp16 FMAs in each lane. Only those partial sums are transposed, and
// finished by an mma. A sweep takes the tile columns of one owner, and sends it their sums.
#pragma once
#include "block_f16_tiles.cuh"

constexpr int AHEAD_TILES = 4;  // on their way from shared memory

// A tile in the order of the symv: by sweeps, and in each from the longest column to the shortest.
template <int LIVE>
struct Step {
  int sweep = 0, column_slot = last_slot(0), slot = 0;
  int order = 0;   // of its column
  int loaded = 0;  // tiles before it that come from shared memory

  // Even a sweep that is all dead takes a tile, since its owner expects sums.
  DEVICE static constexpr int last_slot(int sweep) {
    return LIVE > GROUPS * sweep ? slots_of(LIVE - GROUPS * sweep) - 1 : 0;
  }

  DEVICE constexpr int column() const { return SWEEPS * column_slot + sweep; }
  DEVICE constexpr bool exists() const { return sweep < SWEEPS; }
  DEVICE constexpr bool in_shared() const { return tiles_before(column()) + slot >= HELD_TILES; }

  DEVICE constexpr void advance() {
    loaded += in_shared();
    if (slot++ < column_slot) return;
    slot = 0, ++order;
    if (column_slot-- == 0) column_slot = last_slot(++sweep);
  }

  DEVICE static constexpr Step number(int index) {
    Step at;
    for (; index > 0; --index) at.advance();
    return at;
  }

  DEVICE static constexpr Step first_of_column(int order) {
    Step at;
    while (at.exists() && at.order < order) at.advance();
    return at;
  }

  DEVICE static constexpr Step load_number(int index) {
    Step at;
    while (at.exists() && !(at.in_shared() && at.loaded == index)) at.advance();
    return at;
  }
};

template <int LIVE>
struct Symv {
  static constexpr int LIVE_SLOTS = slots_of(LIVE), LIVE_PASSES = passes_of(LIVE_SLOTS);
  typedef RowSums<LIVE_PASSES> Sums;
  typedef ::Step<LIVE> Step;

  const WarpTiles& tiles;
  SharedStorage& s = tiles.s;
  const int lane = tiles.lane;
  // This lane's rows for ldmatrix in the tail.
  const uint8_t* const across_rows = anew(s.tail[tiles.group] + lane / 8 % 2 * 16);
  const uint8_t* const down_rows = anew(s.tail[tiles.owner] + lane / 8 * 32 + lane % 2 * 16);
  uint32_t down[LIVE_PASSES][4];  // the tail in rows g and g + 8 of each slot, scaled
  uint32_t weights;               // undo each quad's scale, as a B fragment
  float rows[LIVE_SLOTS][4] = {}, columns[4] = {};
  float tail_a_tail = 0.f;
  // What is on its way: tiles, the tail across them, and the sums down the last columns.
  Tile ring[AHEAD_TILES];
  uint32_t across[3][2], partial[2] = {}, turned[2], pairs[LIVE_PASSES];

  // A quad scales its rows to under 2. ‖A‖ is below 2¹², so no sum of 14 products overflows.
  DEVICE void scale_own_rows() {
    uint32_t largest[2] = {0x04000400u, 0x04000400u};
#pragma unroll
    for (int slot = 0; slot < LIVE_SLOTS - 1; ++slot)
      largest[slot % 2] = max_abs_half2(largest[slot % 2], down[slot / 4][slot % 4]);
    const uint32_t pair = LIVE_SLOTS > 2 ? max_abs_half2(largest[0], largest[1]) : largest[0];
    const uint32_t powers =
        max_abs_half2(twice_half(pair, false), twice_half(pair, true)) & 0x7c007c00u;
#pragma unroll
    for (int slot = 0; slot < LIVE_SLOTS - 1; ++slot)
      down[slot / 4][slot % 4] = mul_half2(down[slot / 4][slot % 4], 0x78007800u - powers);
    weights = movmatrix(powers);
  }

  DEVICE void fetch(Step at) {
    if (at.exists()) tiles.get(ring[at.loaded % AHEAD_TILES], at.slot, at.column());
  }

  template <int FIRST = 0>
  DEVICE void fill_ring() {
    constexpr Step at = Step::load_number(FIRST);
    fetch(at);
    if constexpr (FIRST + 1 < AHEAD_TILES) fill_ring<FIRST + 1>();
  }

  DEVICE void fetch_across(Step at) {
    if (at.exists())
      ldmatrix(across[at.order % 3],
               across_rows + GROUPS * at.sweep * OWNER_BYTES + 32 * at.column_slot);
  }

  DEVICE void fetch_pairs(int owner) {
    ldmatrix_trans(pairs, s.tail[owner] + lane % (8 * LIVE_PASSES) * 16);
  }

  // Sends the sums to `owner`, and adds them to tailᵀ·A·tail.
  DEVICE void deliver(const Sums& sums, int owner, int source) {
    reinterpret_cast<Sums*>(s.sums[owner][source])[lane] = sums;
#pragma unroll
    for (int pass = 0; pass < LIVE_PASSES; ++pass) {
      const float2 x = unpack_half2(pairs[pass]);
      tail_a_tail = fmaf(x.x, sums.at[0][pass], fmaf(x.y, sums.at[1][pass], tail_a_tail));
    }
  }

  DEVICE void transpose_partial(Step of) {
    if (of.column_slot == 0) return fetch_pairs(GROUPS * of.sweep + tiles.group);
    turned[0] = movmatrix(partial[0]), turned[1] = movmatrix(partial[1]);
    partial[0] = partial[1] = 0;
  }

  // The weights go in the column of B that sends the sums to their slot's lanes and pass.
  DEVICE void sum_turned(Step of) {
    const int slot = of.column_slot;
    if (slot) return mma_f16_k8(columns, turned, lane / 4 == slot % 4 * 2 + slot / 4 ? weights : 0);
    Sums sums;
#pragma unroll
    for (int i = 0; i < 2 * LIVE_PASSES; ++i) sums.at[i % 2][i / 2] = columns[i % 2 * 2 + i / 2];
    deliver(sums, GROUPS * of.sweep + tiles.group, GROUPS + tiles.owner);
    columns[0] = columns[1] = columns[2] = columns[3] = 0.f;
  }

  template <int INDEX = 0>
  DEVICE void multiply_from() {
    constexpr Step at = Step::number(INDEX);
    if constexpr (at.slot == 0) {
      constexpr Step soon = Step::first_of_column(at.order + 2),
                     last = Step::first_of_column(at.order - 1),
                     before = Step::first_of_column(at.order - 2);
      fetch_across(soon);
      if (at.order > 1) sum_turned(before);
      if (at.order > 0) transpose_partial(last);
    }
    if constexpr (at.exists()) {
      Tile held;
      if (!at.in_shared()) tiles.get(held, at.slot, at.column());
      const Tile& tile = at.in_shared() ? ring[at.loaded % AHEAD_TILES] : held;
      mma_f16(rows[at.slot], tile, across[at.order % 3][0], across[at.order % 3][1]);
#pragma unroll
      for (int i = 0; i < 4 * (at.slot < at.column_slot); ++i)
        partial[i / 2] =
            fma_half2(tile[i], twice_half(down[at.slot / 4][at.slot % 4], i % 2), partial[i / 2]);
      constexpr Step refill = Step::load_number(at.loaded + AHEAD_TILES);
      if (at.in_shared()) fetch(refill);
      multiply_from<INDEX + 1>();
    } else {
      constexpr Step last = Step::first_of_column(at.order - 1);
      sum_turned(last);
    }
  }

  // `arrived()` waits for the tail.
  template <typename Arrived>
  DEVICE void multiply(Arrived arrived) {
    constexpr Step first = Step::first_of_column(0), second = Step::first_of_column(1);
    fill_ring();
    arrived();
#pragma unroll
    for (int pass = 0; pass < LIVE_PASSES; ++pass)
      ldmatrix_trans(down[pass], down_rows + 128 * pass);
    fetch_across(first), fetch_across(second);
    scale_own_rows();
    multiply_from();
    fetch_pairs(tiles.owner);
    Sums sums = {};
#pragma unroll
    for (int slot = 0; slot < LIVE_SLOTS; ++slot)
#pragma unroll
      for (int half = 0; half < 2; ++half)
        if (slot % 4 == 0 || lane % 4 == slot % 4) sums.at[half][slot / 4] = rows[slot][2 * half];
    deliver(sums, tiles.owner, tiles.group);
    barrier_arrive(SUMS, THREADS);
    schedule_fence();
    const float total = tensor_sum(tail_a_tail);
    if (lane == 0) s.tail_a_tail[tiles.group].of[tiles.owner] = total;
    barrier_arrive(SQUARE, THREADS);
  }
};
