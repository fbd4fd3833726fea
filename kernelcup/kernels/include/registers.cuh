// Moves registers between the warpgroups of a block, if the card can. All four warps of a warpgroup
// call these together, each role in its own branch, in a kernel with __launch_bounds__(threads, 1).
#pragma once
#include "common.cuh"

template <int COUNT>
DEVICE void raise_registers_to() {
  if constexpr (HAS_SETMAXNREG) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
DEVICE void lower_registers_to() {
  if constexpr (HAS_SETMAXNREG) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
