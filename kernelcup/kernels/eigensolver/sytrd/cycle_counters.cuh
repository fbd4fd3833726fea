// A profiler for the fp16 kernels. With COUNT_CYCLES=1, each warp of CTA 0 adds the cycles since
// its last `mark` to counters[period][warp][mark]. Without it this compiles to nothing.
#pragma once
#include "common.cuh"

#ifndef COUNT_CYCLES
#define COUNT_CYCLES 0
#endif

struct CycleCounters {
  static constexpr int WARPS = 16, MARKS = 12;
  uint32_t* counters;
  uint32_t last;

  DEVICE explicit CycleCounters(uint32_t* table) : counters(table), last(now()) {}

  DEVICE static uint32_t now() {
#if COUNT_CYCLES
    return static_cast<uint32_t>(clock());
#else
    return 0;
#endif
  }

  DEVICE void mark(int period, int which) {
#if COUNT_CYCLES
    const uint32_t time = now();
    if (blockIdx.x == 0 && threadIdx.x % 32 == 0)
      atomicAdd(counters + (period * WARPS + threadIdx.x / 32) * MARKS + which, time - last);
    last = time;
#endif
  }
};
