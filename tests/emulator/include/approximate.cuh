#pragma once
#include "common.cuh"

namespace emu {
inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
}  // namespace emu

DEVICE float approx_rcp(float x) { return emu::flushed(1 / emu::flushed(x)); }
DEVICE float approx_rsqrt(float x) { return rsqrtf(emu::flushed(x)); }
DEVICE float approx_sqrt(float x) { return sqrtf(emu::flushed(x)); }
DEVICE float approx_exp2(float x) { return emu::flushed(exp2f(x)); }
