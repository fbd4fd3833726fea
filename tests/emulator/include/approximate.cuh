#pragma once
#include "common.cuh"

namespace emu {
inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
}  // namespace emu

DEVICE float approx_rcp(float x) { return emu::flushed(1 / emu::flushed(x)); }
DEVICE float approx_rsqrt(float x) { return rsqrtf(emu::flushed(x)); }
DEVICE float approx_sqrt(float x) { return sqrtf(emu::flushed(x)); }
DEVICE float approx_exp2(float x) { return emu::flushed(exp2f(x)); }

// The instruction reads and writes only the upper word of a double.
DEVICE double approx_rcp(double x) {
  auto upper = [](double v) {
    return fabs(v) < 0x1p-1022 ? copysign(0.0, v)
                               : __longlong_as_double(__double_as_longlong(v) >> 32 << 32);
  };
  return upper(1 / upper(x));
}

DEVICE double approx_rsqrt(double x) {
  auto upper = [](double v) { return __longlong_as_double(__double_as_longlong(v) >> 32 << 32); };
  return upper(1 / sqrt(upper(x)));
}
