// One matrix warp's part of A·tail in cluster_f16.cu. It is added to `BlockRow::sums`.
#pragma once
#include "block_symv.cuh"
#include "cluster_f16_blocks.cuh"

// It lives for one panel, so that the registers that hold its addresses are free during the syr2k.
struct ColumnSymv {
  WarpBlocks& blocks;
  VectorStorage& s = blocks.storage.vectors;
  const BlockLane me;
  // This lane's addresses in the first BlockRow.
  int* const own_sums = kept(s.block_rows[0].sums + me.lane);
  const uint16_t* const x_by_row = kept(s.block_rows[0].tail + me.down());
  const BlockCoord second = blocks.uniform_coord(1), third = blocks.uniform_coord(2);
  const uint16_t* x_by_column;
  int parity, lead_column, half_dead_column;
  float square;  // this thread's part of tailᵀ·A·tail, times `FixedPoint::product` squared

  // A block below the diagonal adds to its own rows and, transposed, to those of its columns.
  // `ready()` waits for the fixed point.
  template <BlockKind KIND, typename TileAt, typename Used, typename Ready>
  DEVICE void multiply(BlockCoord at, TileAt tile_at, Used used, Ready ready) {
    const BlockSymv<KIND> products{me, tile_at, used, byte_offset(x_by_row, at.block_row),
                                   byte_offset(x_by_column, me.lane % 2 ? 0 : at.column)};
    ready();
    const float row_to_fixed = byte_offset(s.block_rows, at.block_row)->to_fixed;
    const float to_fixed = byte_offset(s.block_rows, at.column)->to_fixed;
    const float mirror = at.block_row == at.column ? 0.f : row_to_fixed;
    const float2 x = products.x(), rows = products.rows(), columns = products.columns();
    const float top = rows.x * to_fixed, bottom = rows.y * to_fixed;
    atomicAdd(byte_offset(own_sums, at.block_row), __float2int_rn(top));
    atomicAdd(byte_offset(own_sums, at.block_row) + 32, __float2int_rn(bottom));
    if (products.IS_MIRRORED) {
      atomicAdd(byte_offset(own_sums, at.column), __float2int_rn(columns.x * mirror));
      atomicAdd(byte_offset(own_sums, at.column) + 32, __float2int_rn(columns.y * mirror));
    }
    square += (x.x * top + x.y * bottom) * (row_to_fixed + mirror);
    if (at.column == lead_column) s.next_column[at.own][me.lane] = products.next_column();
  }

  // As each tile is used, its registers are refilled from the block at `next_start`, unless that is
  // negative. The test must be made at run time: else ptxas loads into spare registers, and stalls
  // to move them.
  DEVICE void multiply_streamed(BlockCoord at, int next_start) {
    uint4(&registers)[16] = blocks.registers;
    const uint4* const next = opaque(blocks.packed + (next_start + me.lane));
    auto refill = [&](int tile) {
      if (next_start >= 0) registers[tile] = load_l2(next + 32 * tile);
    };
    multiply<BlockKind::WHOLE>(
        at, [&](int tile) { return registers[tile]; }, refill, [&] { wait_for_fixed_point(); });
  }

  DEVICE void wait_for_fixed_point() { mbarrier_wait(&s.fixed_point_ready, parity); }

  // For a block that stays where it is. The votes tell the compiler that the warp branches as one.
  template <typename TileAt, typename Ready>
  DEVICE void multiply_resident(BlockCoord at, TileAt tile_at, Ready ready) {
    const auto unused = [](int) {};
    constexpr bool BY_KIND = HAS_SETMAXNREG && !ALONE;  // Elsewhere the extra code spills.
    if (BY_KIND && __any_sync(FULL_WARP, at.block_row == at.column))
      multiply<BlockKind::DIAGONAL>(at, tile_at, unused, ready);
    else if (BY_KIND && __any_sync(FULL_WARP, at.column == half_dead_column))
      multiply<BlockKind::RIGHT_HALF>(at, tile_at, unused, ready);
    else
      multiply<BlockKind::WHOLE>(at, tile_at, unused, ready);
  }

  DEVICE void multiply_cached(int slot) {
    const uint4* const block = blocks.in_shared(slot) + me.lane;
    const BlockCoord at = slot == 1 ? second : third;
    multiply_resident(at, [&](int tile) { return block[32 * tile]; }, [] {});
  }

  // Multiplies all the warp's live blocks by the tail of column k, which `arrived()` waits for.
  template <typename Arrived>
  DEVICE void multiply_all(int k, Arrived arrived) {
    parity = k % 2, lead_column = (k + 1) / 64 * sizeof(BlockRow), square = 0.f;
    half_dead_column = k % 64 >= 32 ? k / 64 * int{sizeof(BlockRow)} : -1;
    x_by_column = kept((me.lane % 2 ? s.basis[parity] : s.block_rows[0].tail) + me.across());
    const int streamed = blocks.streamed, cached = blocks.cached;
    auto streamed_coord = [&](int i) {
      i = min(i, streamed - 1);
      return blocks.coord(blocks.streamed_slot(max(parity ? streamed - 1 - i : i, 0)));
    };
    BlockCoord at = streamed_coord(0), next = streamed_coord(1);
    arrived();
    if (!streamed) return;
    int slot = 1;
#pragma unroll 1
    for (; slot < streamed; ++slot) {
      multiply_streamed(at, next.start);
      at = next, next = streamed_coord(slot + 1);
      if (slot <= cached) multiply_cached(slot);
    }
    multiply_resident(
        at, [&](int tile) { return blocks.registers[tile]; }, [&] { wait_for_fixed_point(); });
#pragma unroll 1
    for (; slot <= cached; ++slot) multiply_cached(slot);
    const int of_warp = __reduce_add_sync(FULL_WARP, __float2int_rn(square * s.quantum));
    // The address is derived from a per-lane one, or the compiler would add a warp-wide reduction.
    if (me.lane == 0) atomicAdd(own_sums + (&s.square - s.block_rows[0].sums), of_warp);
  }
};
