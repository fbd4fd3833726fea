// There is no L2 here.
#pragma once
#include "tma.cuh"

DEVICE void tma_load(void* shared, const TensorMap& map, BoxCorner at, uint64_t* barrier,
                     uint64_t) {
  tma_load(shared, map, at, barrier);
}

DEVICE void prefetch_map(const TensorMap&) {}
