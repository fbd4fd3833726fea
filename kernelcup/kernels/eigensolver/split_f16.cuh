// Two floats, each as the sum of two halves, which keep 22 of its bits.
#pragma once
#include "half.cuh"

DEVICE void split_pair(float first, float second, uint32_t& high, uint32_t& low) {
  high = pack_half2(first, second);
  const float2 kept = unpack_half2(high);
  low = pack_half2(first - kept.x, second - kept.y);
}
