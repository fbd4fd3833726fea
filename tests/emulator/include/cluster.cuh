#pragma once
#include "async.cuh"
#include "common.cuh"

DEVICE int cluster_rank() { return emu::here.cluster_rank; }
DEVICE int cluster_size() { return emu::here.cluster_size; }
DEVICE void cluster_arrive() { emu::cluster_arrive(); }
DEVICE void cluster_arrive_relaxed() { emu::cluster_arrive(); }
DEVICE void cluster_wait() { emu::cluster_wait(); }

DEVICE void cluster_sync() {
  cluster_arrive();
  cluster_wait();
}

template <typename T>
DEVICE T* peer_pointer(T* local, int rank) {
  return static_cast<T*>(emu::in_peer(local, rank));
}

template <typename T>
DEVICE void store_async(T* local, int rank, T value, uint64_t* barrier) {
  emu::copy_counted(local, rank, &value, sizeof(T), barrier);
}

DEVICE void mbarrier_arrive_peer(uint64_t* barrier, int rank) {
  emu::mbarrier_update(barrier, rank, 1, 0);
}
