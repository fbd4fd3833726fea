// The whole of MoE align in one block, for as many ids as it holds in registers (sm_80).
// counting_sort.cuh describes the arguments.
//
// At this size the time is latency, so the kernel makes one trip to memory. While the ids are on
// their way, it fills the outputs with padding. One shared-memory atomic per id both counts it and
// gives its rank in its group; after a scan over the experts, that rank gives its slot.
#include "counting_sort.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    block_sort(const uint32_t* ids, uint32_t n, uint32_t experts, uint32_t block_size,
               int* sorted_ids, uint32_t slots, int* expert_ids, uint32_t blocks,
               int* padded_total) {
  uint32_t expert[ITEMS], rank[ITEMS];
  load_ids(expert, ids, 0, n);

  DYNAMIC_SHARED(shared);
  uint32_t* counts = reinterpret_cast<uint32_t*>(shared);
  uint32_t* starts = counts + experts;
  clear(counts, experts);
  fill(sorted_ids, 0, slots, n);
  fill(expert_ids, 0, blocks, -1);
  __syncthreads();

  count_and_rank(rank, counts, expert, experts);
  __syncthreads();
  const uint32_t end = find_group_starts(starts, counts, experts, block_size);

#pragma unroll
  for (int item = 0; item < ITEMS; item++)
    if (expert[item] < experts)
      put(sorted_ids, expert_ids, starts[expert[item]] + rank[item], flat_index(0, item),
          expert[item], block_size);
  if (threadIdx.x == 0) *padded_total = end;
}
