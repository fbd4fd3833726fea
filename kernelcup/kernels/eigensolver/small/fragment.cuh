// Products of tiles on the tensor cores, each as three in fp16.
#pragma once
#include "../split_f16.cuh"
#include "mma.cuh"
#include "tile.cuh"

// A row of a Tile, with each entry as the sum of two halves. That keeps entries up to 1 to 2⁻²⁴.
struct alignas(16) SplitRow {
  uint16_t high[N], low[N];

  DEVICE float get(int j) const { return half_to_float(high[j]) + half_to_float(low[j]); }

  DEVICE void set(int j, float x) {
    const uint16_t leading = float_to_half(x);
    high[j] = leading, low[j] = float_to_half(x - half_to_float(leading));
  }

  // From an even j on.
  template <int COUNT>
  DEVICE void set(int j, const float* x) {
    struct alignas(COUNT < 8 ? 2 * COUNT : 16) Halves {
      uint32_t pairs[COUNT / 2];
    } leading, rest;
#pragma unroll
    for (int k = 0; k < COUNT / 2; ++k)
      split_pair(x[2 * k], x[2 * k + 1], leading.pairs[k], rest.pairs[k]);
    *reinterpret_cast<Halves*>(high + j) = leading, *reinterpret_cast<Halves*>(low + j) = rest;
  }
};

DEVICE SplitRow& split_row(Tile& tile, int i) { return *reinterpret_cast<SplitRow*>(tile[i]); }

// A thread's share of a tile, as mma.cuh lays out a result. A warp has 16 rows of N/2 columns.
struct Fragment {
  static constexpr int BLOCKS = N / 16;
  const int lane = threadIdx.x % 32;
  const int top = threadIdx.x / 64 * 16 % N, left = threadIdx.x / 32 % 2 * (N / 2);
  float value[BLOCKS][4];

  // Calls visit(row, column, block, place) on each entry, which is value[block][place].
  template <typename Visit>
  DEVICE void each(Visit visit) const {
#pragma unroll
    for (int b = 0; b < BLOCKS; ++b)
#pragma unroll
      for (int c = 0; c < 4; ++c)
        visit(top + lane / 4 + c / 2 * 8, left + 8 * b + lane % 4 * 2 + c % 2, b, c);
  }

  DEVICE void store(Tile& tile) const {
    each([&](int i, int j, int b, int c) {
      if (c % 2 == 0) split_row(tile, i).set<2>(j, &value[b][c]);
    });
  }

  // Becomes its share of XYᵀ, or of XY. Both tiles have SplitRows.
  template <bool TRANSPOSE>
  DEVICE void multiply(Tile& x, Tile& y) {
    float sums[3][BLOCKS][4] = {};
#pragma unroll
    for (int k = 0; k < N; k += 16) {
      uint32_t high[4], low[4];
      const SplitRow& row = split_row(x, top + lane % 16);
      ldmatrix(high, row.high + k + lane / 16 * 8), ldmatrix(low, row.low + k + lane / 16 * 8);
#pragma unroll
      for (int b = 0; b < BLOCKS; ++b) {
        uint32_t right[4];  // high, then low
        const int j = left + 8 * b;
        const SplitRow& other = split_row(y, TRANSPOSE ? j + lane % 8 : k + lane % 16);
        const uint16_t* const halves = lane < 16 ? other.high : other.low;
        TRANSPOSE ? ldmatrix(right, halves + k + (lane & 8)) : ldmatrix_trans(right, halves + j);
        mma_f16(sums[0][b], high, right[0], right[1]);
        mma_f16(sums[1][b], high, right[2], right[3]);
        mma_f16(sums[2][b], low, right[0], right[1]);
      }
    }
    each([&](int, int, int b, int c) {
      value[b][c] = sums[0][b][c] + (sums[1][b][c] + sums[2][b][c]);
    });
  }
};
