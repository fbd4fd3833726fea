// What the MXFP8 kernels share: the scales' layout, dequantising, and storing results.
#pragma once
#include "common.cuh"
#include "fp8.cuh"
#include "half.cuh"

#ifndef HALF_OUTPUT
#define HALF_OUTPUT 0  // fp16 in place of bf16
#endif

#ifndef ALIGNED_OUTPUT
#define ALIGNED_OUTPUT 1  // N is a multiple of 8
#endif

constexpr int BLOCK = 32;  // values under one scale
// Scales come in tiles of 128 rows by 128 values of K.
constexpr int SCALE_TILE_BYTES = 512;

DEVICE int ceil_div(uint32_t a, uint32_t b) { return (a + b - 1) / b; }

DEVICE int scale_row_in_tile(uint32_t row) { return row % 32 * 16 + row % 128 / 32 * 4; }

// A scale lies at the sum of these two.
DEVICE int64_t scale_row_offset(uint32_t row, int k) {
  return int64_t(row / 128) * ceil_div(k, 128) * SCALE_TILE_BYTES + scale_row_in_tile(row);
}

DEVICE int64_t scale_block_offset(uint32_t block) {
  return int64_t(block / 4) * SCALE_TILE_BYTES + block % 4;
}

// A scale as a pair of bf16. The top mantissa bit turns 0 into 2^-127, and infinity into NaN.
DEVICE uint32_t scale_factor(uint32_t stored) {
  return stored * 0x00800080u | (stored - 1 >= 254 ? 0x00400040u : 0);
}

// The first or second two values of a word, dequantised to bf16.
DEVICE uint32_t to_bf16(uint32_t four, int half, uint32_t factor) {
  return mul_bfloat2(e4m3_to_bfloat2(four, half), factor);
}

DEVICE uint32_t pack_output(float low, float high) {
  return HALF_OUTPUT ? pack_half2(low, high) : pack_bfloat2(low, high);
}

// Stores the packed results that begin at `column`, which is a multiple of their number.
template <typename Packed>
DEVICE void store_results(uint16_t* out_row, int column, int n, Packed packed) {
  constexpr int COUNT = sizeof(Packed) / 2;
  if (ALIGNED_OUTPUT) {
    if (column < n) *reinterpret_cast<Packed*>(out_row + column) = packed;
    return;
  }
  const Words<Packed> w{packed};
#pragma unroll
  for (int i = 0; i < COUNT; i++)
    if (column + i < n) out_row[column + i] = uint16_t(w.word[i / 2] >> i % 2 * 16);
}
