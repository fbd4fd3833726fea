// A float as two tf32 operands, which keep 21 of its bits.
#pragma once
#include "common.cuh"

DEVICE void split_tf32(float x, uint32_t& high, uint32_t& low) {
  high = (__float_as_uint(x) + 0x1000) & ~0x1fffu;
  low = __float_as_uint(x - __uint_as_float(high));
}
