// A symmetric fp32 matrix as mma's left operands, read from its lower triangle.
#pragma once
#include "half.cuh"

// Of a 32×32 block, a lane holds rows 4g to 4g + 3 and columns 4t to 4t + 3 of each half.
typedef float Block[2][4][4];

// The block at (top, left) of an aligned matrix.
DEVICE void load_rows(Block& x, const float* a, int stride, int top, int left) {
  a += (top + threadIdx.x % 32 / 4 * 4) * stride + left + threadIdx.x % 4 * 4;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int half = i % 2, r = i / 2;
    const float4 v = *reinterpret_cast<const float4*>(a + r * stride + 16 * half);
    x[half][r][0] = v.x, x[half][r][1] = v.y, x[half][r][2] = v.z, x[half][r][3] = v.w;
  }
}

// The same block of its transpose.
DEVICE void load_columns(Block& x, const float* a, int stride, int top, int left) {
  a += (left + threadIdx.x % 4 * 4) * stride + top + threadIdx.x % 32 / 4 * 4;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int half = i / 4, c = i % 4;
    const float4 v = *reinterpret_cast<const float4*>(a + (16 * half + c) * stride);
    x[half][0][c] = v.x, x[half][1][c] = v.y, x[half][2][c] = v.z, x[half][3][c] = v.w;
  }
}

// The same block of a symmetric matrix, padded with zeros.
DEVICE void load_block(Block& x, const float* a, int n, int top, int left) {
  const bool aligned = n % 4 == 0 && reinterpret_cast<uint64_t>(a) % 16 == 0;
  if (!aligned || top == left || max(top, left) + 32 > n) {
    const int row = top + threadIdx.x % 32 / 4 * 4, column = left + threadIdx.x % 4 * 4;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int r = row + i / 4 % 4, c = column + i / 16 * 16 + i % 4;
      x[i / 16][i / 4 % 4][i % 4] = max(r, c) < n ? a[max(r, c) * n + min(r, c)] : 0.f;
    }
  } else if (left < top) {
    load_rows(x, a, n, top, left);
  } else {
    load_columns(x, a, n, top, left);
  }
}

// The lane's rows 2m and 2m + 1 of one half of a block. In two fp16 halves, A is not rounded.
struct SplitRows {
  uint32_t high[4], low[4];

  DEVICE SplitRows(const float (&rows)[4][4], int m, float scale) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* const pair = rows[2 * m + i % 2] + i / 2 * 2;
      const float first = pair[0] * scale, second = pair[1] * scale;
      high[i] = pack_half2(first, second);
      const float2 kept = unpack_half2(high[i]);
      low[i] = pack_half2(first - kept.x, second - kept.y);
    }
  }
};
