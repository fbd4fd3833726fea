// B·x and Bᵀ·x for one 64×64 block B of a symmetric matrix, from a single read of it.
//
// An mma sums only along a fragment's rows, and transposing every tile costs more than reading it.
// So Bᵀ·x starts with packed fp16 FMAs, eight terms a lane, and only those partial sums are
// transposed (movmatrix) and finished by an mma. x must be scaled for that: see `block_row_scale`.
#pragma once
#include "panel.cuh"

// The power of two that brings the warp's largest `magnitude` under 4, and its inverse. ‖A‖ is
// below 2¹², so a sum of eight products cannot overflow fp16.
DEVICE float2 block_row_scale(float magnitude) {
  const uint32_t own = __float_as_uint(fminf(fmaxf(magnitude, 0x1p-40f), 0x1p125f)) & 0x7f800000u;
  const uint32_t exponent = __reduce_max_sync(FULL_WARP, own);
  return make_float2(__uint_as_float(0x7f800000u - exponent),
                     __uint_as_float(exponent - 0x00800000u));
}

// A lane's constants. They are computed once, since the symv is bound by instruction issue.
struct BlockLane {
  const uint32_t lane = kept(threadIdx.x % 32);
  const int ones = kept(HALF_ONE >> 8 << lane / 8 * 8);

  // This lane's row for ldmatrix, in halves: among a block row's first 32 columns, and among its
  // rows.
  DEVICE int across() const { return lane / 8 * 8; }
  DEVICE int down() const { return lane / 8 * 16 + lane % 2 * 8; }

  // Ones in columns 2c and 2c + 1 of B, which send a sum to the lanes with t = c.
  DEVICE uint32_t ones_for(int c) const { return __byte_perm(opaque(ones), 0, 0x404 + 0x1010 * c); }
};

// A diagonal block needs no Bᵀ·x, and one whose left half is dead needs only the right.
enum class BlockKind { WHOLE, DIAGONAL, RIGHT_HALF };

// Lane (g, t) gets rows g and g + 8 of the block's tile row, or column, t.
template <BlockKind KIND>
struct BlockSymv {
  static constexpr bool IS_MIRRORED = KIND != BlockKind::DIAGONAL;

  const BlockLane& me;
  uint32_t down[4];  // x in rows g and g + 8 of each tile row
  float sums[4][4] = {}, transposed[4] = {};

  // `tile_at(i)` gives tile i, row by row, and `used(i)` is called when it is no longer needed. At
  // `x_columns`, even lanes point at x and odd ones at e(k+1), so the same mma extracts column k +
  // 1.
  template <typename TileAt, typename Used>
  DEVICE BlockSymv(const BlockLane& me, TileAt tile_at, Used used, const void* x_rows,
                   const void* x_columns)
      : me(me) {
    ldmatrix_trans(down, x_rows);
#pragma unroll
    for (int half = KIND == BlockKind::RIGHT_HALF; half < 2; ++half) {
      uint32_t across[4];
      ldmatrix(across, static_cast<const uint16_t*>(x_columns) + 32 * half);
      Tile partial = {};
#pragma unroll
      for (int c = 0; c < 2; ++c) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          Tile tile;
          set_tile(tile, tile_at(4 * i + 2 * half + c));
          mma_f16(sums[i], tile, across[2 * c], across[2 * c + 1]);
#pragma unroll
          for (int quarter = 0; quarter < 4 * IS_MIRRORED; ++quarter) {
            uint32_t& sum = partial[2 * c + quarter / 2];
            sum = fma_half2(tile[quarter], twice_half(down[i], quarter % 2), sum);
          }
          used(4 * i + 2 * half + c);
        }
      }
      if constexpr (IS_MIRRORED) {
#pragma unroll
        for (uint32_t& sum : partial) sum = movmatrix(sum);
        mma_f16(transposed, partial, me.ones_for(2 * half), me.ones_for(2 * half + 1));
      }
    }
  }

  DEVICE float own(int i) const {
    return select_in_quad(me.lane, sums[0][i], sums[1][i], sums[2][i], sums[3][i]);
  }

  DEVICE float2 x() const {
    return unpack_half2(select_in_quad(me.lane, down[0], down[1], down[2], down[3]));
  }
  DEVICE float2 rows() const { return make_float2(own(0), own(2)); }         // block · x
  DEVICE float2 next_column() const { return make_float2(own(1), own(3)); }  // block · e(k+1)
  DEVICE float2 columns() const { return make_float2(transposed[0], transposed[2]); }  // blockᵀ · x
};
