// How the CTAs of a cluster talk in cluster_f16.cu: by st.async, whose bytes an mbarrier counts.
// A cluster of one needs no such hardware. It makes plain stores, and its mbarriers count warps.
#pragma once
#include "cluster.cuh"
#include "cluster_f16_storage.cuh"

DEVICE void init_exchange(uint64_t* arrived) {
  mbarrier_init(arrived, ALONE ? 1 + VECTOR_WARPS : 1);
}

// One thread of the receiver calls this in each phase.
DEVICE void expect_bytes(uint64_t* arrived, uint32_t bytes) {
  if constexpr (ALONE)
    mbarrier_arrive(arrived);
  else
    mbarrier_arrive_expect_tx(arrived, bytes);
}

template <typename T>
DEVICE void send(T* local, int rank, T value, uint64_t* arrived) {
  if constexpr (ALONE)
    *local = value;
  else
    store_async(local, rank, value, arrived);
}

// Each vector warp calls this in each phase, after its last `send`.
DEVICE void finish_sending(uint64_t* arrived) {
  if constexpr (ALONE) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) mbarrier_arrive(arrived);
  }
}

// A barrier for all the cluster's threads, in two halves. Only with `publishes` do the others see
// this thread's writes.
DEVICE void arrive_with_all(bool publishes = true) {
  if constexpr (ALONE)
    barrier_sync(ALL_WARPS, THREADS);
  else
    publishes ? cluster_arrive() : cluster_arrive_relaxed();
}

DEVICE void wait_for_all() {
  if constexpr (!ALONE) cluster_wait();
}
