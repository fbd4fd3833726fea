// The power of two that each matrix is multiplied by.
#pragma once
#include "common.cuh"

// Brings n·max|a|, which bounds the norm, just under 2¹²: nothing the reduction forms in fp16 can
// overflow, and what underflows is negligible. `magnitude` is the bits of max|a|.
DEVICE float matrix_scale(uint32_t magnitude, int n) {
  if (magnitude >= 0x7f800000u) return NAN;
  const int size_exponent = 32 - __clz(n - 1);
  const int shift = 11 - size_exponent - (static_cast<int>(magnitude >> 23) - 127);
  return __int_as_float((127 + min(max(shift, -126), 126)) << 23);
}
