// The second of two launches for many ids, on the grid of count.cu. Each block sums the table and
// scans the experts itself, which gives it a private range in every group. Its ids then take their
// slots from shared-memory cursors, so there is no atomic on global memory.
#include "steps.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    scatter(const uint32_t* ids, uint32_t n, uint32_t experts, uint32_t block_size,
            const uint32_t* table, int* sorted_ids, int* expert_ids, int* padded_total) {
  // The ids were complete before count.cu began, so they need not wait for its end.
  uint32_t expert[ITEMS];
  load_ids(expert, ids, blockIdx.x * TILE, n);

  DYNAMIC_SHARED(shared);
  uint32_t* cursors = reinterpret_cast<uint32_t*>(shared);
  uint32_t* totals = cursors + experts;
  clear(cursors, 2 * experts);
  __syncthreads();

  wait_for_previous_kernel();
  gather_counts<16>(totals, cursors, experts,
                    [&](uint32_t block, uint32_t e) { return table[block * experts + e]; });
  __syncthreads();
  const uint32_t end = add_group_starts(cursors, totals, experts, block_size);
  if (blockIdx.x == 0 && threadIdx.x == 0) *padded_total = end;

  for (uint32_t start = blockIdx.x * TILE; start < n;) {
#pragma unroll
    for (int item = 0; item < ITEMS; item++)
      if (expert[item] < experts)
        put(sorted_ids, expert_ids, atomicAdd(cursors + expert[item], 1u), flat_index(start, item),
            expert[item], block_size);
    start += gridDim.x * TILE;
    load_ids(expert, ids, start, n);
  }
}
