// The whole of MoE align in one launch, for as many ids as one cluster holds in registers.
//
// At these sizes the time is latency, so the kernel makes one trip to memory. While its ids are on
// their way, a block fills its share of the outputs with padding. One shared-memory atomic per id
// both counts it and gives its rank in the block. After a cluster barrier each block reads its
// peers' counts, scans the experts itself and scatters. With CLUSTERED=0 there is a single block.
#include "steps.cuh"

#ifndef CLUSTERED
#define CLUSTERED 1
#endif
#if CLUSTERED
#include "cluster.cuh"
#endif

extern "C" __global__ void __launch_bounds__(THREADS)
    align(const uint32_t* ids, uint32_t n, uint32_t experts, uint32_t block_size, int* sorted_ids,
          uint32_t slots, int* expert_ids, uint32_t blocks, int* padded_total) {
  uint32_t expert[ITEMS], rank[ITEMS];
  load_ids(expert, ids, blockIdx.x * TILE, n);

  DYNAMIC_SHARED(shared);
  uint32_t* counts = reinterpret_cast<uint32_t*>(shared);
  uint32_t* starts = counts + experts;
  uint32_t* totals = CLUSTERED ? starts + experts : counts;
  clear(counts, (CLUSTERED ? 3 : 2) * experts);
  fill(sorted_ids, slots, n);
  fill(expert_ids, blocks, -1);
  __syncthreads();

#pragma unroll
  for (int item = 0; item < ITEMS; item++)
    if (expert[item] < experts) rank[item] = atomicAdd(counts + expert[item], 1u);

#if CLUSTERED
  cluster_sync();  // also puts every block's padding before any block's scatter
  gather_counts<4>(totals, starts, experts,
                   [&](uint32_t block, uint32_t e) { return *peer_pointer(counts + e, block); });
  cluster_arrive_relaxed();
#endif
  __syncthreads();
  const uint32_t end = add_group_starts(starts, totals, experts, block_size);

#pragma unroll
  for (int item = 0; item < ITEMS; item++)
    if (expert[item] < experts)
      put(sorted_ids, expert_ids, starts[expert[item]] + rank[item],
          flat_index(blockIdx.x * TILE, item), expert[item], block_size);
  if (blockIdx.x == 0 && threadIdx.x == 0) *padded_total = end;
#if CLUSTERED
  cluster_wait();  // our counts stay until every peer has read them
#endif
}
