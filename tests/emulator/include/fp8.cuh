#pragma once
#include "common.cuh"
#include "half.cuh"

namespace emu {

inline float e4m3_value(uint8_t byte) {
  const int exponent = byte >> 3 & 15, mantissa = byte & 7;
  if ((byte & 0x7f) == 0x7f) return NAN;
  const float magnitude = (exponent ? (8 + mantissa) << (exponent - 1) : mantissa) / 512.0f;
  return byte & 0x80 ? -magnitude : magnitude;
}

}  // namespace emu

DEVICE uint32_t e4m3_to_bfloat2(uint32_t four, int half) {
  const uint16_t two = four >> 16 * half;
  return pack_bfloat2(emu::e4m3_value(two), emu::e4m3_value(two >> 8));
}

DEVICE uint32_t mul_bfloat2(uint32_t a, uint32_t b) {
  return pack_bfloat2(__uint_as_float(a << 16) * __uint_as_float(b << 16),
                      __uint_as_float(a & 0xffff0000u) * __uint_as_float(b & 0xffff0000u));
}

DEVICE uint4 load_once(const uint8_t* source) { return *reinterpret_cast<const uint4*>(source); }
