// Moves registers between the warpgroups of a block (sm_90a). All four warps of a warpgroup call
// these together, each role in its own branch, in a kernel with __launch_bounds__(threads, 1).
#pragma once
#include "common.cuh"

template <int COUNT>
DEVICE void raise_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
DEVICE void lower_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
