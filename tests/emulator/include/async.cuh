#pragma once
#include "common.cuh"

namespace emu {

inline void copy_bulk(void* local, int rank, const void* source, uint32_t bytes, void* barrier) {
  if (!bytes || (bytes | reinterpret_cast<size_t>(source)) % 16) fail("misaligned bulk copy");
  copy_counted(local, rank, source, bytes, barrier);
}

}  // namespace emu

DEVICE void cp_async16(void* shared, const void* global, bool inside = true) {
  emu::copy_async(shared, global, inside);
}

DEVICE void cp_async_commit() { emu::commit_copies(); }

template <int PENDING = 0>
DEVICE void cp_async_wait() {
  emu::await_copies(PENDING);
}

DEVICE void mbarrier_init(uint64_t* barrier, uint32_t arrivals) {
  emu::mbarrier_init(barrier, arrivals);
}
DEVICE void mbarrier_init_fence() {}

DEVICE void mbarrier_arrive_expect_tx(uint64_t* barrier, uint32_t bytes) {
  emu::mbarrier_update(barrier, emu::here.cluster_rank, 1, bytes);
}

DEVICE void mbarrier_arrive(uint64_t* barrier) {
  mbarrier_arrive_expect_tx(barrier, 0);
  emu::linger();
}

DEVICE void cp_async_arrive(uint64_t* barrier) {
  emu::count_copies(barrier);
  mbarrier_arrive(barrier);
}

DEVICE void mbarrier_wait(uint64_t* barrier, uint32_t parity) {
  emu::mbarrier_wait(barrier, parity);
}

DEVICE void cp_async_bulk(void* shared, const void* global, uint32_t bytes, uint64_t* barrier) {
  emu::copy_bulk(shared, emu::here.cluster_rank, global, bytes, barrier);
}

DEVICE void fence_proxy_async() {}
DEVICE void barrier_sync(int id, int threads) { emu::barrier(id, threads, true); }

// The hardware counts warps, so a warp's lanes arrive together.
DEVICE void barrier_arrive(int id, int threads) {
  __syncwarp();
  emu::barrier(id, threads, false);
}

DEVICE void prefetch_l2(const void*) {}
