// Cache control for tma.cuh: a load under an `l2_policy`, and fetching a map ahead.
#pragma once
#include "tma.cuh"

DEVICE void tma_load(void* shared, const TensorMap& map, BoxCorner at, uint64_t* barrier,
                     uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;"
      :
      : "r"(shared_address(shared)), "l"(&map), "r"(at.column), "r"(at.row), "r"(at.matrix),
        "r"(shared_address(barrier)), "l"(policy)
      : "memory");
}

// Spares the first copy the wait for its map.
DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}
