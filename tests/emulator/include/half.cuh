#pragma once
#include "common.cuh"

DEVICE float half_to_float(uint16_t h) { return __builtin_bit_cast(_Float16, h); }
DEVICE uint16_t float_to_half(float f) { return __builtin_bit_cast(uint16_t, _Float16(f)); }
DEVICE uint32_t pack_half2(float low, float high) {
  return float_to_half(low) | float_to_half(high) << 16;
}
DEVICE float2 unpack_half2(uint32_t pair) {
  return {half_to_float(pair), half_to_float(pair >> 16)};
}
DEVICE uint32_t twice_half(uint32_t pair, bool high) {
  return uint16_t(pair >> 16 * high) * 0x10001u;
}

namespace emu {

// Rounding to odd on the way keeps the second rounding, to fp16, correct.
inline float narrowed_to_odd(double x) {
  const uint64_t bits = __double_as_longlong(x), dropped = (1ull << 29) - 1;
  return __longlong_as_double(bits & dropped ? (bits & ~dropped) | (dropped + 1) : bits);
}

inline uint32_t to_bfloat(float f) {
  const uint32_t bits = __float_as_uint(f);
  return f != f ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace emu

DEVICE uint32_t fma_half2(uint32_t a, uint32_t b, uint32_t c) {
  const float2 x = unpack_half2(a), y = unpack_half2(b), z = unpack_half2(c);
  return pack_half2(emu::narrowed_to_odd(double(x.x) * y.x + z.x),
                    emu::narrowed_to_odd(double(x.y) * y.y + z.y));
}

DEVICE uint32_t mul_half2(uint32_t a, uint32_t b) { return fma_half2(a, b, 0x80008000); }

DEVICE uint32_t max_abs_half2(uint32_t a, uint32_t b) {
  const float2 x = unpack_half2(a), y = unpack_half2(b);
  return pack_half2(fmaxf(fabsf(x.x), fabsf(y.x)), fmaxf(fabsf(x.y), fabsf(y.y)));
}

DEVICE uint32_t pack_bfloat2(float low, float high) {
  return emu::to_bfloat(low) | emu::to_bfloat(high) << 16;
}
