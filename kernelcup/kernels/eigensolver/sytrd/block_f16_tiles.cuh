// A matrix warp's tiles in block_f16.cu: where it keeps them, and their syr2k.
#pragma once
#include "block_f16_storage.cuh"
#include "warp.cuh"

// Where tile (row, column) is in `packed`, both counted from the end.
DEVICE constexpr int packed_from_end(int row, int column) {
  return (triangle(column / 4) + row / 4) * BLOCK_UINT4S + (15 - row % 4 * 4 - column % 4) * 32;
}

// The tiles that live longest are in registers. Every index below must be known to the compiler.
struct WarpTiles {
  SharedStorage& s;
  const int group, owner;
  int lane = threadIdx.x % 32;
  uint4 held[HELD_TILES];

  // Each phase starts with this. Else its addresses would be worked out once, and then spilled.
  DEVICE void forget_addresses() { lane = kept(threadIdx.x) & 31; }

  DEVICE uint4* in_shared(int index) const {
    return s.tiles[index - HELD_TILES][OWNERS * group + owner] + lane;
  }
  DEVICE void get(Tile& tile, int slot, int column) const {
    const int index = tiles_before(column) + slot;
    if (index < HELD_TILES) return set_tile(tile, held[index]);
    set_tile(tile, *in_shared(index));
  }
  DEVICE void put(const Tile& tile, int slot, int column) {
    const int index = tiles_before(column) + slot;
    if (index < HELD_TILES)
      held[index] = as_uint4(tile);
    else
      *in_shared(index) = as_uint4(tile);
  }

  // Calls visit(slot, column, this lane's part of the tile in `packed`) for the tiles of the first
  // COUNT columns that have a block there, if the matrix has `live` tile columns.
  template <int COUNT, typename Visit>
  DEVICE void for_each(uint4* packed, int live, Visit visit) {
    packed = opaque(packed + (lane - (4 * owner + group) * 32));
#pragma unroll
    for (int column = 0; column < COUNT; ++column) {
      if (GROUPS * column % 4 == 0 && GROUPS * column >= live) return;
#pragma unroll
      for (int slot = 0; slot < SLOTS; ++slot)
        if (slot <= column / SWEEPS)
          visit(slot, column, packed + packed_from_end(OWNERS * slot, GROUPS * column));
    }
  }

  DEVICE void load(uint4* packed, int live) {
    for_each<COLUMNS>(packed, live, [&](int slot, int column, const uint4* from) {
      const int index = tiles_before(column) + slot;
      if (index < HELD_TILES)
        held[index] = *from;
      else
        cp_async16(in_shared(index), from);
    });
    cp_async_commit();
    cp_async_wait();
  }

  // Writes the last half of the rows and columns, for the next launch.
  DEVICE void store(uint4* packed) {
    forget_addresses();
    for_each<COLUMNS / 2>(packed, TILES, [&](int slot, int column, uint4* to) {
      Tile tile;
      get(tile, slot, column);
      *to = as_uint4(tile);
    });
  }

  // This warp's part of the trailing matrix's squared Frobenius norm, from the diagonal of a Gram
  // matrix.
  DEVICE float square(int live) {
    forget_addresses();
    float grams[2][2][4] = {};  // [is mirrored][rows g + 8]
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column) {
      if (GROUPS * column + group >= live) break;
#pragma unroll
      for (int slot = 0; slot <= column / SWEEPS; ++slot) {
        const bool is_mirrored = slot < column / SWEEPS;
        if (!is_mirrored && OWNERS * slot + owner >= live) break;
        Tile tile;
        get(tile, slot, column);
        for (int i = 0; i < 2; ++i) mma_f16(grams[is_mirrored][i], tile, tile[i], tile[2 + i]);
      }
    }
    const auto in_column = [&](int i) {
      return grams[0][0][i] + grams[0][1][2 + i] + 2 * (grams[1][0][i] + grams[1][1][2 + i]);
    };
    return warp_sum(lane / 8 != lane % 4 ? 0.f : lane / 4 % 2 ? in_column(1) : in_column(0));
  }

  // Copies the two tile columns that are next into the panel, from its column FIRST on.
  DEVICE void copy_columns(int live) {
    forget_addresses();
    uint8_t* const rows = s.column(FIRST) + owner * OWNER_BYTES + panel_lane(lane, false);
#pragma unroll
    for (int column = max(LEAST_TILES / GROUPS - 1, 0); column < COLUMNS; ++column) {
      const uint32_t ahead = live - 1 - group - GROUPS * column;
      if (ahead > 1) continue;
      uint8_t* const to = anew(rows + ahead * 16 * PITCH);
      Tile tiles[SLOTS];
#pragma unroll
      for (int slot = 0; slot < SLOTS; ++slot)
        if (slot <= column / SWEEPS) get(tiles[slot], slot, column);
#pragma unroll
      for (int slot = 0; slot < SLOTS; ++slot)
        if (slot <= column / SWEEPS) stmatrix_trans(to + 32 * slot, tiles[slot]);
    }
  }

  // A += V·Wᵀ + W·Vᵀ in the `live` tile columns, two at a time. The old tile goes through an
  // mma too, which is cheaper than converting it.
  DEVICE void update(int live) {
    forget_addresses();
    const uint32_t identity = lane / 8 == lane % 4 ? HALF_ONE << 16 * (lane / 4 % 2) : 0;
    const uint8_t* const own_rows = s.column(V) + owner * OWNER_BYTES + panel_lane(lane, false);
    const uint8_t* const first_columns = s.column(V) + group * OWNER_BYTES + panel_lane(lane, true);
#pragma unroll
    for (int first = 0; first < COLUMNS; first += 2) {
      if (GROUPS * first >= LEAST_TILES && GROUPS * first >= live) return;
      const uint8_t* const columns = anew(first_columns);
      Tile right[2][2];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int column = first + i / 2,
                  piece = GROUPS * (column % SWEEPS) * SLOTS + column / SWEEPS;
        ldmatrix_trans(right[i / 2][i % 2], columns + 32 * piece + i % 2 * W * PITCH);
      }
      const uint8_t* const rows = anew(own_rows);
      Tile left[2][2], tiles[2][2];
#pragma unroll
      for (int slot = -1; slot < SLOTS; ++slot) {
        const auto has = [&](int slot, int i) { return slot <= (first + i) / SWEEPS; };
        if (const int next = slot + 1; has(next, 1)) {
#pragma unroll
          for (int i = 0; i < 2; ++i)
            ldmatrix_trans(left[next % 2][i], rows + 32 * next + i * W * PITCH);
#pragma unroll
          for (int i = 0; i < 2; ++i)
            if (has(next, i)) get(tiles[next % 2][i], next, first + i);
        }
        if (slot < 0 || !has(slot, 1)) continue;
        float sums[4][4] = {};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Tile& tile = tiles[slot % 2][i / 2];
          if (has(slot, i / 2))
            mma_f16_k8(sums[i], {tile[i % 2 * 2], tile[i % 2 * 2 + 1]}, identity);
        }
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const Tile& b = right[i % 4 / 2][1 - i / 4];
          if (has(slot, i % 4 / 2))
            mma_f16(sums[i % 4], left[slot % 2][i / 4], b[i % 2 * 2], b[i % 2 * 2 + 1]);
        }
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          if (!has(slot, i)) continue;
          Tile tile;
#pragma unroll
          for (int k = 0; k < 4; ++k) {
            const float* const pair = sums[2 * i + k / 2] + k % 2 * 2;
            tile[k] = opaque(int(pack_half2(pair[0], pair[1])));  // Else all are rounded last.
          }
          put(tile, slot, first + i);
        }
      }
    }
  }
};
