// Tiled copies between a [matrix, row, column] tensor and shared memory, by a map from
// tensor_map.py. The first COPY_LANES lanes of a warp make each call together. What lies outside
// the tensor loads as zero and is not stored.
#pragma once
#include "async.cuh"

#if HAS_TMA
constexpr int COPY_LANES = 1;

struct __align__(64) TensorMap {
  uint64_t opaque[16];
};

struct BoxCorner {
  int matrix, row, column;
};

// The loads of an mbarrier's phase go between these two. It counts COPY_LANES arrivals.
DEVICE void tma_begin_loads(uint64_t* barrier, uint32_t bytes) {
  mbarrier_arrive_expect_tx(barrier, bytes);
}
DEVICE void tma_end_loads(uint64_t*) {}

DEVICE void tma_load(void* shared, const TensorMap& map, BoxCorner at, uint64_t* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4}], [%5];"
      :
      : "r"(shared_address(shared)), "l"(&map), "r"(at.column), "r"(at.row), "r"(at.matrix),
        "r"(shared_address(barrier))
      : "memory");
}

// Those who wrote the tile call fence_proxy_async() first.
DEVICE void tma_store(const TensorMap& map, BoxCorner at, const void* shared) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n"
      "cp.async.bulk.commit_group;"
      :
      : "l"(&map), "r"(at.column), "r"(at.row), "r"(at.matrix), "r"(shared_address(shared))
      : "memory");
}

// Waits until all but this thread's last PENDING stores have reached global memory.
template <int PENDING = 0>
DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Waits only until this thread's stores have read their tiles, which may then be overwritten.
DEVICE void tma_store_wait_read() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Goes between a copy and the flag in global memory that announces it, on both sides.
DEVICE void fence_proxy_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }
#else
#include "tma_by_warp.cuh"
#endif
