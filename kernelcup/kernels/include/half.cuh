// 16-bit floats as plain integers: a half is a uint16_t, and a pair is a uint32_t with the first
// element in its low bits. Conversions round to nearest even.
#pragma once
#include "common.cuh"

DEVICE float half_to_float(uint16_t h) {
  float f;
  asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(h));
  return f;
}

DEVICE uint16_t float_to_half(float f) {
  uint16_t h;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(f));
  return h;
}

DEVICE uint32_t pack_half2(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE float2 unpack_half2(uint32_t pair) {
  float2 f;
  asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
      : "=f"(f.x), "=f"(f.y)
      : "r"(pair));
  return f;
}

// One half of a pair, twice. As an operand of packed arithmetic this costs no instruction.
DEVICE uint32_t twice_half(uint32_t pair, bool high) {
  uint32_t lows, highs;
  asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; mov.b32 %0, {l, l}; mov.b32 %1, {h, h}; }"
      : "=r"(lows), "=r"(highs)
      : "r"(pair));
  return high ? highs : lows;
}

DEVICE uint32_t fma_half2(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t d;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  return d;
}

DEVICE uint32_t mul_half2(uint32_t a, uint32_t b) {
  uint32_t d;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(d) : "r"(a), "r"(b));
  return d;
}

// The larger magnitudes. Like fmaxf, this drops NaN.
DEVICE uint32_t max_abs_half2(uint32_t a, uint32_t b) {
  uint32_t d;
  asm("{ .reg .b32 x, y; abs.f16x2 x, %1; abs.f16x2 y, %2; max.f16x2 %0, x, y; }"
      : "=r"(d)
      : "r"(a), "r"(b));
  return d;
}

DEVICE uint32_t pack_bfloat2(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
