// Thread-block clusters (sm_90). A place in a peer's shared memory is named by a pointer to the
// same place in our own, and the peer's rank. T is any type of 4, 8 or 16 bytes.
// A block must not end while a peer may still touch its shared memory.
#pragma once
#include "async.cuh"
#include "common.cuh"

DEVICE int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

DEVICE int cluster_size() {
  int size;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  return size;
}

// Every thread of the cluster arrives, then waits. The relaxed arrival publishes no writes.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
DEVICE void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

DEVICE void cluster_sync() {
  cluster_arrive();
  cluster_wait();
}

DEVICE uint32_t peer_address(const void* local, int rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(local)), "r"(rank));
  return address;
}

// An ordinary pointer into the peer's shared memory, for loads, stores and atomics.
template <typename T>
DEVICE T* peer_pointer(T* local, int rank) {
  T* remote;
  asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(local), "r"(rank));
  return remote;
}

// Stores into the peer and counts sizeof(T) bytes on the peer's mbarrier.
template <typename T>
DEVICE void store_async(T* local, int rank, T value, uint64_t* barrier) {
  const Words<T> w{value};
  const uint32_t target = peer_address(local, rank), counter = peer_address(barrier, rank);
  if constexpr (sizeof(T) == 4)
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %2, [%1];"
                 :
                 : "r"(target), "r"(counter), "r"(w.word[0])
                 : "memory");
  else if constexpr (sizeof(T) == 8)
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %2, [%1];"
                 :
                 : "r"(target), "r"(counter), "l"(w.wide[0])
                 : "memory");
  else
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
        "[%0], {%2, %3, %4, %5}, [%1];"
        :
        : "r"(target), "r"(counter), "r"(w.word[0]), "r"(w.word[1]), "r"(w.word[2]), "r"(w.word[3])
        : "memory");
}

// Only a signal, such as "this buffer is free": it publishes none of our writes to the peer.
DEVICE void mbarrier_arrive_peer(uint64_t* barrier, int rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];"
               :
               : "r"(peer_address(barrier, rank))
               : "memory");
}
