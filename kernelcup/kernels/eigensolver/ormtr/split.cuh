// 16×16 blocks in a warp's registers, as the sum of two fp16 blocks: 22 bits on the tensor cores.
#pragma once
#include "../split_f16.cuh"
#include "mma.cuh"

// Values of order one are split at this scale, which keeps their low halves clear of underflow.
constexpr float SPLIT_SCALE = 256;

// Each half has the layout of mma's operand A, or, as a right operand, that of two of its B.
struct Split {
  uint32_t high[4], low[4];
};

// An fp32 block, as two of mma's accumulators. A lane's element i is [i / 4][i % 4].
typedef float Sums[2][4];
DEVICE int sum_row(int i) { return threadIdx.x % 32 / 4 + i / 2 % 2 * 8; }
DEVICE int sum_column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

DEVICE Split split_sums(const Sums& sums, float scale) {
  Split block;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float* pair = &sums[i / 2][i % 2 * 2];
    split_pair(pair[0] * scale, pair[1] * scale, block.high[i], block.low[i]);
  }
  return block;
}

DEVICE Split transposed(const Split& block) {
  Split result;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    result.high[i] = movmatrix(block.high[i / 2 + i % 2 * 2]);
    result.low[i] = movmatrix(block.low[i / 2 + i % 2 * 2]);
  }
  return result;
}

// The block's transpose as a right operand, which is only another order of the registers.
DEVICE Split on_the_right(const Split& block) {
  return {{block.high[0], block.high[2], block.high[1], block.high[3]},
          {block.low[0], block.low[2], block.low[1], block.low[3]}};
}

// sums += a·b.
DEVICE void add_product(Sums& sums, const Split& a, const Split& b) {
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    mma_f16(sums[side], a.low, b.high[2 * side], b.high[2 * side + 1]);
    mma_f16(sums[side], a.high, b.low[2 * side], b.low[2 * side + 1]);
    mma_f16(sums[side], a.high, b.high[2 * side], b.high[2 * side + 1]);
  }
}
