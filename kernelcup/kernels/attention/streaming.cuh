// Copies of data that is read once.
#pragma once
#include "async.cuh"

// cp_async16 whose lines are the first to leave L2, so that they push out nothing else.
DEVICE void cp_async16_streaming(void* shared, const void* global, bool inside) {
#if defined(__CUDACC_RTC__) && EVICT_FIRST
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;"
               :
               : "r"(shared_address(shared)), "l"(global), "r"(inside ? 16 : 0), "l"(policy)
               : "memory");
#else
  cp_async16(shared, global, inside);
#endif
}
