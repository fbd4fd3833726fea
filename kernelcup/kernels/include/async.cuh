// Asynchronous copies into shared memory, and the barriers that wait for them.
// The bulk copies, and the mbarriers' counts of bytes, need sm_90.
#pragma once
#include "common.cuh"

// Copies 16 aligned bytes past L1, or writes zeros (and reads nothing) where `inside` is false.
DEVICE void cp_async16(void* shared, const void* global, bool inside = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(global), "r"(inside ? 16 : 0)
               : "memory");
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's committed groups are still under way.
template <int PENDING = 0>
DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// An mbarrier is a uint64_t in shared memory. A phase ends when `arrivals` threads have arrived
// and all the expected bytes have landed.
DEVICE void mbarrier_init(uint64_t* barrier, uint32_t arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :
               : "r"(shared_address(barrier)), "r"(arrivals)
               : "memory");
}

// Goes between mbarrier_init and the block or cluster barrier that publishes it.
DEVICE void mbarrier_init_fence() {
#if HAS_TMA
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
}

DEVICE void mbarrier_arrive(uint64_t* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

// This thread's arrival, made once all its cp.async so far have landed.
DEVICE void cp_async_arrive(uint64_t* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

DEVICE void mbarrier_arrive_expect_tx(uint64_t* barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

// Waits for the end of the phase with this parity. The first phase has parity 0.
DEVICE void mbarrier_wait(uint64_t* barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done;\n"
#if HAS_TMA
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
#else
      "again: mbarrier.test_wait.parity.shared::cta.b64 done, [%0], %1;\n"
#endif
      "@!done bra again; }"
      :
      : "r"(shared_address(barrier)), "r"(parity)
      : "memory");
}

// One thread starts this. The addresses and `bytes` are multiples of 16.
DEVICE void cp_async_bulk(void* shared, const void* global, uint32_t bytes, uint64_t* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :
      : "r"(shared_address(shared)), "l"(global), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}

// Orders this thread's ordinary accesses to shared memory before later bulk copies and wgmma.
DEVICE void fence_proxy_async() {
#if HAS_TMA
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Named barriers 1 to 15 (0 is __syncthreads). `threads` counts those that sync and that arrive.
DEVICE void barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

DEVICE void barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

DEVICE void prefetch_l2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}
