// MXFP8 GEMM for a few rows of A, where the time is that of reading B once (sm_80): out = A·B.
//
//   a, b              in   e4m3 [m, k] and Bᵀ [n, k]
//   a_scale, b_scale  in   their swizzled scales
//   out               out  [m, n]
//
// A block owns 8·GROUPS columns of B, chosen so that the grid is one wave, and 16 rows of A. Its
// warps split K, 64 values at a time, so together they read long runs of every column. Values go
// from global memory straight to registers, are dequantised there to bf16, and meet in mma.sync. A
// register is reloaded as soon as it is used, which keeps a whole step in flight. The warps' sums
// are reduced in shared memory, in a fixed order.
#include "format.cuh"
#include "mma.cuh"

#ifndef GROUPS
#define GROUPS 7
#endif
#ifndef WARPS
#define WARPS 8
#endif
#ifndef BLOCKS_PER_SM
#define BLOCKS_PER_SM 1
#endif
#ifndef HALVES
#define HALVES 2  // of the 16 rows that hold any of A
#endif

constexpr int COLUMNS = 8 * GROUPS, WARP_STEP = 64, STEP = WARP_STEP * WARPS;

// A thread's 16 values from each of two rows, as the A operands of four 16-deep products.
// A sum does not mind the order of K, so thread t of a quad uses values 16t to 16t + 15 of 64, and
// the other operand follows suit.
DEVICE void dequantize_a_fragments(uint32_t (&operand)[4][4], const uint4 (&values)[2],
                                   const uint32_t (&factor)[2]) {
#pragma unroll
  for (int row = 0; row < 2; row++) {
    const Words<uint4> w{values[row]};
#pragma unroll
    for (int i = 0; i < 8; i++)
      operand[i / 2][i % 2 * 2 + row] = to_bf16(w.word[i / 2], i % 2, factor[row]);
  }
}

// A value that a quad shares. The shuffle stops the compiler from working it out in every step.
DEVICE uint32_t keep(uint32_t value) { return __shfl_sync(FULL_WARP, value, threadIdx.x & 28); }

// A thread's place in COUNT rows of an operand, 8 apart. Past the end it repeats the last row,
// whose results are not stored, so no load needs a mask.
template <int COUNT>
struct Rows {
  const uint8_t *values, *scales;
  uint32_t value_offset[COUNT], scale_offset[COUNT];
  uint4 piece[COUNT];
  uint32_t stored[COUNT];

  DEVICE Rows(const uint8_t* all_values, const uint8_t* all_scales, uint32_t first, uint32_t rows,
              int k)
      : values(all_values + int64_t(first) * k),
        scales(all_scales + scale_row_offset(first / 128 * 128, k)) {
#pragma unroll
    for (int j = 0; j < COUNT; j++) {
      const uint32_t row = min(threadIdx.x % 32 / 4 + 8 * j, rows - 1 - first);
      value_offset[j] = keep(row * k),
      scale_offset[j] = keep(scale_row_offset(first % 128 + row, k));
    }
  }

  template <bool STREAMING>
  DEVICE void load(int j, int start, int k) {
    // Past the end of K a thread repeats the last values, and gives A's a factor of zero.
    const uint32_t at = min(start + 16 * int(threadIdx.x % 4), k - 16);
    const uint8_t* source = values + (value_offset[j] + at);
    piece[j] = STREAMING ? load_once(source) : __ldg(reinterpret_cast<const uint4*>(source));
    stored[j] = __ldg(scales + (scale_offset[j] + uint32_t(scale_block_offset(at / BLOCK))));
  }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS, BLOCKS_PER_SM)
    skinny_gemm(const uint8_t* a, const uint8_t* b, const uint8_t* a_scale, const uint8_t* b_scale,
                uint16_t* out, int m, int n, int k) {
  const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int row_tiles = ceil_div(m, 16);
  const int first_row = blockIdx.x % row_tiles * 16,
            first_column = blockIdx.x / row_tiles * COLUMNS;
  Rows<HALVES> of_a(a, a_scale, first_row, m, k);
  Rows<GROUPS> of_b(b, b_scale, first_column, n, k);

#pragma unroll
  for (int j = 0; j < HALVES; j++) of_a.load<false>(j, WARP_STEP * warp, k);
#pragma unroll
  for (int j = 0; j < GROUPS; j++) of_b.load<true>(j, WARP_STEP * warp, k);

  float sum[GROUPS][4] = {};
#pragma unroll 1
  for (int start = WARP_STEP * warp; start < k; start += STEP) {
    const bool more = start + STEP < k;
    uint32_t left[4][4];
    const bool inside = start + 16 * t < k;
    dequantize_a_fragments(left, {of_a.piece[0], of_a.piece[HALVES - 1]},
                           {inside ? scale_factor(of_a.stored[0]) : 0,
                            inside ? scale_factor(of_a.stored[HALVES - 1]) : 0});
#pragma unroll
    for (int j = 0; j < HALVES; j++)
      if (more) of_a.load<false>(j, start + STEP, k);
#pragma unroll
    for (int j = 0; j < GROUPS; j++) {
      const Words<uint4> w{of_b.piece[j]};
      const uint32_t factor = scale_factor(of_b.stored[j]);
#pragma unroll
      for (int i = 0; i < 4; i++)
        mma_bf16(sum[j], left[i], to_bf16(w.word[i], 0, factor), to_bf16(w.word[i], 1, factor));
      if (more) of_b.load<true>(j, start + STEP, k);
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
#pragma unroll 1
  for (int i = threadIdx.x; i < min(16, m - first_row) * (COLUMNS / 2); i += 32 * WARPS) {
    const int r = i / (COLUMNS / 2), pair = i % (COLUMNS / 2);
    float low = 0, high = 0;
#pragma unroll
    for (int w = 0; w < WARPS; w++) low += partial[w][r][pair].x, high += partial[w][r][pair].y;
    store_results(out + int64_t(first_row + r) * n, first_column + 2 * pair, n,
                  pack_output(low, high));
  }
}
