// MXFP8 GEMM for a few rows of A, where the time is that of reading B once.
//
// A block owns 8·GROUPS columns of B, chosen so that the grid is one wave, and 16 rows of A. Its
// warps take turns along K, 64 values each, so together they read long runs of every column. Values
// go from global memory straight to registers, widen there to bf16 under their scales, and meet in
// mma.sync. A register is reloaded as soon as it is used, which keeps a whole step in flight. The
// warps' sums are added in shared memory, in a fixed order.
#include "async.cuh"
#include "format.cuh"
#include "mma.cuh"

#ifndef GROUPS
#define GROUPS 7
#endif
#ifndef WARPS
#define WARPS 16
#endif
#ifndef AHEAD
#define AHEAD 0  // steps by which L2 prefetches lead the loads
#endif

constexpr int COLUMNS = 8 * GROUPS, STEP = 64 * WARPS;

// One thread's 16 values of a row, with their scale; zeros outside the matrix.
struct Piece {
  uint4 values;
  uint32_t stored;
};

DEVICE Piece load_piece(const uint8_t* values, const uint8_t* scale, bool inside) {
  if (!inside) return {make_uint4(0, 0, 0, 0), 0};
  return {__ldg(reinterpret_cast<const uint4*>(values)), __ldg(scale)};
}

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    stream(const uint8_t* a, const uint8_t* b, const uint8_t* a_scale, const uint8_t* b_scale,
           uint16_t* out, int m, int n, int k) {
  const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int row_tiles = ceil_div(m, 16);
  const int first_row = blockIdx.x % row_tiles * 16,
            first_column = blockIdx.x / row_tiles * COLUMNS;
  const int row = first_row + g, column = first_column + g;

  a += int64_t(row) * k, a_scale += scale_row_offset(row, k);
  b += int64_t(column) * k, b_scale += scale_row_offset(first_column / 128 * 128, k);
  int b_scale_row[GROUPS];
#pragma unroll
  for (int j = 0; j < GROUPS; j++)
    b_scale_row[j] = scale_row_offset(first_column % 128 + g + 8 * j, k);

  const auto load_a = [&](int half, int at) {
    return load_piece(a + int64_t(8 * half) * k + at,
                      a_scale + scale_row_in_tile(8 * half) + scale_block_offset(at / BLOCK),
                      at < k && row + 8 * half < m);
  };
  const auto load_b = [&](int j, int at) {
    const uint8_t* values = b + int64_t(8 * j) * k + at;
    if (AHEAD && at + AHEAD * STEP < k && column + 8 * j < n) prefetch_l2(values + AHEAD * STEP);
    return load_piece(values, b_scale + scale_block_offset(at / BLOCK) + b_scale_row[j],
                      at < k && column + 8 * j < n);
  };

  int at = 64 * warp + 16 * t;
  Piece of_a[2] = {load_a(0, at), load_a(1, at)}, of_b[GROUPS];
#pragma unroll
  for (int j = 0; j < GROUPS; j++) of_b[j] = load_b(j, at);

  float sum[GROUPS][4] = {};
#pragma unroll 1
  while (at - 16 * t < k) {
    at += STEP;
    uint32_t left[4][4];
    widen_rows(left, {of_a[0].values, of_a[1].values}, {of_a[0].stored, of_a[1].stored});
    of_a[0] = load_a(0, at), of_a[1] = load_a(1, at);
#pragma unroll
    for (int j = 0; j < GROUPS; j++) {
      const Words<uint4> w{of_b[j].values};
      const uint32_t factor = scale_factor(of_b[j].stored);
#pragma unroll
      for (int i = 0; i < 4; i++)
        mma_bf16(sum[j], left[i], widen(w.word[i], 0, factor), widen(w.word[i], 1, factor));
      of_b[j] = load_b(j, at);
    }
  }

  DYNAMIC_SHARED(shared);
  const auto partial = reinterpret_cast<float2(*)[16][COLUMNS / 2]>(shared);
#pragma unroll
  for (int j = 0; j < GROUPS; j++) {
    partial[warp][g][4 * j + t] = make_float2(sum[j][0], sum[j][1]);
    partial[warp][g + 8][4 * j + t] = make_float2(sum[j][2], sum[j][3]);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < min(16, m - first_row) * (COLUMNS / 2); i += 32 * WARPS) {
    const int r = i / (COLUMNS / 2), pair = i % (COLUMNS / 2);
    float low = 0, high = 0;
#pragma unroll
    for (int w = 0; w < WARPS; w++) low += partial[w][r][pair].x, high += partial[w][r][pair].y;
    store_results(out + int64_t(first_row + r) * n, first_column + 2 * pair, n,
                  pack_output(low, high));
  }
}
