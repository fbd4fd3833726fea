// The first of two launches for many ids (sm_80). counting_sort.cuh describes the arguments, but
// for
//
//   table  out  [blocks of the grid, experts] how many of each expert's ids each block has
//
// Each block counts its tiles in shared memory, and fills its share of the outputs with padding.
// The table needs no zeroing, so nothing is kept between calls.
#include "counting_sort.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    histogram(const uint32_t* ids, uint32_t n, uint32_t experts, int* sorted_ids, uint32_t slots,
              int* expert_ids, uint32_t blocks, uint32_t* table) {
  let_next_kernel_start();
  uint32_t expert[ITEMS];
  load_ids(expert, ids, blockIdx.x * TILE, n);

  DYNAMIC_SHARED(shared);
  uint32_t* counts = reinterpret_cast<uint32_t*>(shared);
  clear(counts, experts);
  fill(sorted_ids, 0, slots, n);
  fill(expert_ids, 0, blocks, -1);
  __syncthreads();

  for (uint32_t start = blockIdx.x * TILE; start < n;) {
#pragma unroll
    for (int item = 0; item < ITEMS; item++)
      if (expert[item] < experts) atomicAdd(counts + expert[item], 1u);
    start += gridDim.x * TILE;
    load_ids(expert, ids, start, n);
  }
  __syncthreads();
  for (uint32_t e = threadIdx.x; e < experts; e += THREADS)
    table[blockIdx.x * experts + e] = counts[e];
}
