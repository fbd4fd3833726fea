// One matrix warp's 64×64 blocks in cluster_f16.cu: where it keeps them, and their syr2k.
//
// Warp w has every twelfth of its CTA's blocks, in slots numbered from the one that stays live
// longest. Slot 0 is in registers, and slots 1 and 2 are cached in shared memory. Any others stream
// from L2 through the same registers as slot 0, forwards for one column and backwards for the next:
// the last block read is then the first one needed.
#pragma once
#include "coherent.cuh"
#include "cluster_f16_storage.cuh"

struct WarpBlocks {
  SharedStorage& storage;
  uint4* const packed;
  const uint4* const panel_fragments;
  VectorStorage& s = storage.vectors;
  const int warp = warp_index();
  uint32_t lane = threadIdx.x % 32;
  uint4 registers[16];
  int streamed, cached;  // live blocks that pass through `registers`, and those in shared memory

  DEVICE int shared_count() const {
    return (SHARED_BLOCKS - warp + MATRIX_WARPS - 1) / MATRIX_WARPS;
  }
  DEVICE int streamed_slot(int i) const { return i ? i + cached : 0; }
  DEVICE BlockCoord coord(int slot) const { return s.coords[slot * MATRIX_WARPS + warp]; }
  DEVICE BlockCoord uniform_coord(int slot) const {
    const BlockCoord at = coord(slot);
    return {uniform(at.block_row), uniform(at.column), uniform(at.own), uniform(at.start)};
  }
  DEVICE uint4* in_shared(int slot) const {
    return storage.blocks[(slot - 1) * MATRIX_WARPS + warp];
  }
  DEVICE uint4* in_global(int slot) const { return packed + (coord(slot).start + lane); }

  DEVICE void count_blocks(int k) {
    const int live = (s.live[k / 64] - warp + MATRIX_WARPS - 1) / MATRIX_WARPS;
    cached = min(max(live - 1, 0), shared_count());
    streamed = live - cached;
  }

  DEVICE static void fetch(uint4 (&block)[16], const uint4* from) {
#pragma unroll
    for (int i = 0; i < 16; ++i) block[i] = load_l2(from + 32 * i);
  }

  DEVICE static void store(uint4* to, const uint4 (&block)[16]) {
#pragma unroll
    for (int i = 0; i < 16; ++i) to[32 * i] = block[i];
  }

  DEVICE void load(int k) {
    count_blocks(k);
#pragma unroll 1
    for (int slot = cached; slot >= 1; --slot) {
      fetch(registers, in_global(slot));
      store(in_shared(slot) + lane, registers);
    }
    if (streamed) fetch(registers, in_global(0));
  }

  // Block −= V·Wᵀ + W·Vᵀ. `tile_at(i)` is a reference to tile i, and `done(i)` is told when tile
  // row i has its new values.
  template <typename TileAt, typename Done>
  DEVICE void update_block(BlockCoord at, TileAt tile_at, Done done) const {
    const uint4* const columns =
        panel_fragments + (at.column / uint32_t{sizeof(BlockRow)} * ROW_FRAGMENT_UINT4S + lane);
    Tile v_columns[4], w_columns[4];
#pragma unroll
    for (int c = 0; c < 4; ++c)
      set_tile(v_columns[c], columns[64 * c]), set_tile(w_columns[c], columns[64 * c + 32]);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Tile v, w;
      ldmatrix_trans(v, s.v[at.own][i] + 16 * lane);
      ldmatrix_trans(w, s.w[at.own][i] + 16 * lane);
#pragma unroll
      for (int left = 0; left < 4; left += 2) {
        Tile tiles[2];
#pragma unroll
        for (int c = 0; c < 2; ++c) set_tile(tiles[c], tile_at(4 * i + left + c));
#pragma unroll
        for (int c = 0; c < 2; ++c) {
          add_products(tiles[c], v, w_columns[left + c], w, v_columns[left + c], lane);
          tile_at(4 * i + left + c) = as_uint4(tiles[c]);
        }
        // This branch is never taken. It stops ptxas from interleaving more tiles, and spilling.
        if (left == 0 && at.start == ~i) return;
      }
      done(i);
    }
  }

  // Applies the panel that ended before column k. After its 16 symvs, slot 0 is in `registers`.
  DEVICE void update_all(int k) {
    lane = kept(threadIdx.x) % 32;
    count_blocks(k);
#pragma unroll 1
    for (int i = 0; i < max(streamed, cached); ++i) {
      if (i < streamed) {
        const BlockCoord at = uniform_coord(streamed_slot(i));
        const BlockCoord next = uniform_coord(streamed_slot(i + 1 < streamed ? i + 1 : 0));
        auto write_back_and_refill = [&](int row) {
          uint4* const home = packed + (at.start + opaque(lane));
          const uint4* const source = packed + (next.start + opaque(lane));
#pragma unroll
          for (int tile = 4 * row; tile < 4 * row + 4; ++tile)
            if (streamed > 1)
              home[32 * tile] = registers[tile], registers[tile] = load_l2(source + 32 * tile);
        };
        update_block(
            at, [&](int tile) -> uint4& { return registers[tile]; }, write_back_and_refill);
      }
      if (i >= cached) continue;
      uint4* const block = in_shared(i + 1) + lane;
      update_block(
          uniform_coord(i + 1), [&](int tile) -> uint4& { return block[32 * tile]; }, [](int) {});
    }
  }

  // Writes the blocks that are only on the chip back to `packed`, for the next kernel.
  DEVICE void store_trailing() const {
    if (streamed == 1) store(in_global(0), registers);
#pragma unroll 1
    for (int slot = 1; slot <= cached; ++slot) {
#pragma unroll
      for (int i = 0; i < 16; ++i) in_global(slot)[32 * i] = in_shared(slot)[lane + 32 * i];
    }
  }
};
