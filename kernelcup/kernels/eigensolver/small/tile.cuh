// N×N fp32 matrices in shared memory, for a block of 4N threads.
#pragma once
#include "common.cuh"
#include "mma.cuh"

#ifndef ORDER
#define ORDER 32
#endif

constexpr int N = ORDER, THREADS = 4 * N;
constexpr int PITCH = N + 4;
constexpr float EPSILON = 0x1p-23f;

typedef float Tile[N][PITCH];

// Copies COUNT floats from 16-byte-aligned shared memory into registers.
template <int COUNT>
DEVICE void load_floats(float* target, const float* source) {
#pragma unroll
  for (int j = 0; j < COUNT; j += 4) {
    const float4 four = *reinterpret_cast<const float4*>(source + j);
    target[j] = four.x, target[j + 1] = four.y, target[j + 2] = four.z, target[j + 3] = four.w;
  }
}

// A thread's share of a tile, as mma.cuh lays out a result. A warp has 16 rows of N/2 columns.
struct Fragment {
  static constexpr int BLOCKS = N / 16;
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int top = threadIdx.x / 64 * 16, left = threadIdx.x / 32 % 2 * (N / 2);
  float value[BLOCKS][4];

  // Calls visit(row, column, block, place) on each entry, which is value[block][place].
  template <typename Visit>
  DEVICE void each(Visit visit) const {
#pragma unroll
    for (int b = 0; b < BLOCKS; ++b)
#pragma unroll
      for (int c = 0; c < 4; ++c) visit(top + g + c / 2 * 8, left + 8 * b + 2 * t + c % 2, b, c);
  }

  DEVICE void store(Tile& tile) const {
    each([&](int i, int j, int b, int c) {
      if (c % 2 == 0)
        *reinterpret_cast<float2*>(&tile[i][j]) = make_float2(value[b][c], value[b][c + 1]);
    });
  }

  DEVICE void store_transposed(Tile& tile) const {
    each([&](int i, int j, int b, int c) { tile[j][i] = value[b][c]; });
  }

  // Four entries of a row, each as the sum of two in tf32.
  struct Split {
    uint32_t high[4], low[4];

    DEVICE void load(const float* source) {
      float x[4];
      load_floats<4>(x, source);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        high[k] = (__float_as_uint(x[k]) + 0x1000) & ~0x1fffu;
        low[k] = __float_as_uint(x[k] - __uint_as_float(high[k]));
      }
    }
  };

  // Becomes its share of XYᵀ, by three products in tf32. A lane takes a quarter of each sum's
  // terms.
  DEVICE void multiply(const Tile& x, const Tile& y) {
    float sums[3][BLOCKS][4] = {};
#pragma unroll
    for (int start = 0; start < N / 4; start += 4) {
      const int first = t * (N / 4) + start;
      Split upper, lower;
      upper.load(&x[top + g][first]), lower.load(&x[top + g + 8][first]);
#pragma unroll
      for (int b = 0; b < BLOCKS; ++b) {
        Split right;
        right.load(&y[left + 8 * b + g][first]);
#pragma unroll
        for (int k = 0; k < 4; k += 2) {
          const uint32_t high[] = {upper.high[k], lower.high[k], upper.high[k + 1],
                                   lower.high[k + 1]};
          const uint32_t low[] = {upper.low[k], lower.low[k], upper.low[k + 1], lower.low[k + 1]};
          mma_tf32(sums[0][b], high, right.high[k], right.high[k + 1]);
          mma_tf32(sums[1][b], high, right.low[k], right.low[k + 1]);
          mma_tf32(sums[2][b], low, right.high[k], right.high[k + 1]);
        }
      }
    }
    each([&](int, int, int b, int c) {
      value[b][c] = sums[0][b][c] + (sums[1][b][c] + sums[2][b][c]);
    });
  }
};
