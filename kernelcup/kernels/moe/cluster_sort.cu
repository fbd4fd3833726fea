// The whole of MoE align in one launch, for as many ids as a cluster holds in registers (sm_90).
// counting_sort.cuh describes the arguments.
//
// Each block counts a tile of the ids with shared-memory atomics, which also give their ranks.
// After a cluster barrier it reads its peers' counts through distributed shared memory, and scans
// the experts itself. A cluster lies in one GPC, whose bandwidth is too low for all the scattered
// stores. So `clusters` of them (a power of two) each repeat the counting and then store only their
// own experts' ids; they never communicate.
#include "cluster.cuh"
#include "counting_sort.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    cluster_sort(const uint32_t* ids, uint32_t n, uint32_t experts, uint32_t block_size,
                 int* sorted_ids, uint32_t slots, int* expert_ids, uint32_t blocks,
                 int* padded_total, uint32_t clusters) {
  const uint32_t tile = cluster_rank();
  uint32_t expert[ITEMS], rank[ITEMS];
  load_ids(expert, ids, tile * TILE, n);

  DYNAMIC_SHARED(shared);
  uint32_t* counts = reinterpret_cast<uint32_t*>(shared);
  uint32_t *totals = counts + experts, *before = totals + experts, *starts = before + experts;
  clear(counts, 3 * experts);
  __syncthreads();
  count_and_rank(rank, counts, expert, experts);

  cluster_sync();
  gather_counts<4>(totals, before, experts, tile, cluster_size(),
                   [&](uint32_t peer, uint32_t e) { return *peer_pointer(counts + e, peer); });
  cluster_arrive_relaxed();
  __syncthreads();
  const uint32_t end = find_group_starts(starts, totals, experts, block_size);

  const uint32_t cluster = blockIdx.x / cluster_size();
#pragma unroll
  for (int item = 0; item < ITEMS; item++) {
    const uint32_t e = expert[item];
    if (e < experts && (e & (clusters - 1)) == cluster)
      put(sorted_ids, expert_ids, starts[e] + before[e] + rank[item], flat_index(tile * TILE, item),
          e, block_size);
  }

  // Nothing orders one cluster's stores against another's, so padding goes only where it stays.
#pragma unroll 1
  for (uint32_t e = threadIdx.x / 32 * gridDim.x + blockIdx.x; e < experts;
       e += THREADS / 32 * gridDim.x) {
    const uint32_t group_end = e + 1 < experts ? starts[e + 1] : end;
#pragma unroll 1
    for (uint32_t slot = starts[e] + totals[e] + threadIdx.x % 32; slot < group_end; slot += 32)
      sorted_ids[slot] = n;
  }
  fill(sorted_ids, end, slots, n);
  fill(expert_ids, end / block_size, blocks, -1);
  if (blockIdx.x == 0 && threadIdx.x == 0) *padded_total = end;
  cluster_wait();  // our counts stay until every peer has read them
}
