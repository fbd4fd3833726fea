// N×N fp32 matrices in shared memory, for a block of 4N threads.
#pragma once
#include "common.cuh"

#ifndef N
#define N 32
#endif

constexpr int THREADS = 4 * N;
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

// A thread's share of a tile: N/16 rows of four columns.
struct Fragment {
  static constexpr int ROWS = N / 16;
  int row = threadIdx.x / (N / 4) * ROWS, column = threadIdx.x % (N / 4) * 4;
  float value[ROWS][4];

  // Calls visit(row, column, value) on each entry.
  template <typename Visit>
  DEVICE void each(Visit visit) {
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
#pragma unroll
      for (int c = 0; c < 4; ++c) visit(row + r, column + c, value[r][c]);
  }

  DEVICE void store(Tile& tile) const {
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      *reinterpret_cast<float4*>(&tile[row + r][column]) =
          make_float4(value[r][0], value[r][1], value[r][2], value[r][3]);
  }

  // Becomes its share of XᵀY, or of XY.
  template <bool TRANSPOSE_X>
  DEVICE void multiply(const Tile& x, const Tile& y) {
    each([](int, int, float& sum) { sum = 0; });
#pragma unroll(N <= 32 ? N / 8 : 2)
    for (int start = 0; start < N; start += 8) {
      float left[ROWS][8];
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        if constexpr (TRANSPOSE_X) {
#pragma unroll
          for (int k = 0; k < 8; ++k) left[r][k] = x[start + k][row + r];
        } else {
          load_floats<8>(left[r], &x[row + r][start]);
        }
      }
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        float right[4];
        load_floats<4>(right, &y[start + k][column]);
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
#pragma unroll
          for (int c = 0; c < 4; ++c) value[r][c] = fmaf(left[r][k], right[c], value[r][c]);
      }
    }
  }
};
