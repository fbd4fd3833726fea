// Where a kernel's cycles go. With -DSTOPWATCH=1, each warp of block 0 adds the cycles between its
// laps to laps[period][warp][lap]; without it this compiles to nothing.
#pragma once
#include "common.cuh"

#ifndef STOPWATCH
#define STOPWATCH 0
#endif

struct Stopwatch {
  static constexpr int WARPS = 16, LAPS = 12;
  uint32_t* laps;
  uint32_t last;

  DEVICE explicit Stopwatch(uint32_t* table) : laps(table), last(now()) {}

  DEVICE static uint32_t now() {
#if STOPWATCH
    return static_cast<uint32_t>(clock());
#else
    return 0;
#endif
  }

  DEVICE void lap(int period, int which) {
#if STOPWATCH
    const uint32_t time = now();
    if (blockIdx.x == 0 && threadIdx.x % 32 == 0)
      atomicAdd(laps + (period * WARPS + threadIdx.x / 32) * LAPS + which, time - last);
    last = time;
#endif
  }
};
