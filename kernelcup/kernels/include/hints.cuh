// Nudges for the compiler, for kernels whose loops are short of registers or of issue slots.
#pragma once
#include "common.cuh"

// Turns signed division and remainder by a power of two into one instruction.
DEVICE void assume_not_negative(int value) { __builtin_assume(value >= 0); }

// The same value, but what is derived from it stays where it is written. Otherwise every address
// with a constant offset is hoisted out of its loop, into a register of its own.
DEVICE int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <typename T>
DEVICE T* opaque(T* global) {
  asm volatile("" : "+l"(global));
  __builtin_assume(__isGlobal(global));
  return global;
}

// The same place in shared memory, with its address kept in a register: otherwise it is worked out
// again and again from a special register that is slow to read. The whole warp calls this.
template <typename T>
DEVICE T& pinned(T& shared) {
  return *static_cast<T*>(
      __cvta_shared_to_generic(__shfl_sync(FULL_WARP, shared_address(&shared), 0)));
}

// A value that all lanes have, which the compiler can then keep in the warp's uniform registers.
DEVICE int uniform(int value) { return __shfl_sync(FULL_WARP, value, 0); }

DEVICE int warp_index() { return uniform(threadIdx.x / 32) & 31; }

// The same value, kept in a register. Otherwise ptxas, which sees through `opaque`, works it out
// again in every trip of a loop that has no time for that. The whole warp calls this.
DEVICE int kept(int value) { return __shfl_xor_sync(FULL_WARP, value, 0); }

template <typename T>
DEVICE T* kept(T* shared) {
  return static_cast<T*>(__cvta_shared_to_generic(kept(static_cast<int>(shared_address(shared)))));
}

// ptxas moves no instruction across this, and lets those before it finish. It would otherwise put
// off work until after a barrier. The instruction only pulses a profiler's counter.
DEVICE void schedule_fence() { asm volatile("pmevent 0;" ::: "memory"); }
