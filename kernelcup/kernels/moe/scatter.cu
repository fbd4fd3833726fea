// The second of two launches for many ids, on the grid of histogram.cu, whose `table` it reads
// (sm_80). counting_sort.cuh describes the other arguments.
//
// Each block sums the table and scans the experts itself, which gives it a private range in every
// group: there is no atomic on global memory. It sorts a tile in shared memory first, so that
// neighbouring threads store to neighbouring slots. With programmatic dependent launch, the first
// tile is sorted while histogram.cu is still running.
#include "counting_sort.cuh"

static_assert(TILE <= 1 << 16, "an entry holds an expert and a place in the tile, 16 bits each");

// Returns how many of the tile's ids were kept.
DEVICE uint32_t sort_tile(uint32_t* entries, uint32_t* counts, uint32_t* starts,
                          const uint32_t* ids, uint32_t tile_start, uint32_t n, uint32_t experts) {
  uint32_t expert[ITEMS], rank[ITEMS];
  load_ids(expert, ids, tile_start, n);
  clear(counts, experts);
  __syncthreads();
  count_and_rank(rank, counts, expert, experts);
  __syncthreads();
  const uint32_t kept = find_group_starts(starts, counts, experts, 1);
#pragma unroll
  for (int item = 0; item < ITEMS; item++)
    if (expert[item] < experts)
      entries[starts[expert[item]] + rank[item]] = expert[item] << 16 | flat_index(0, item);
  __syncthreads();
  return kept;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    scatter(const uint32_t* ids, uint32_t n, uint32_t experts, uint32_t block_size,
            const uint32_t* table, int* sorted_ids, int* expert_ids, int* padded_total) {
  __shared__ uint32_t entries[TILE];
  DYNAMIC_SHARED(shared);
  // `done` counts a group's ids that earlier blocks, and our earlier tiles, account for.
  uint32_t* done = reinterpret_cast<uint32_t*>(shared);
  uint32_t *starts = done + experts, *tile_counts = starts + experts,
           *tile_starts = tile_counts + experts;
  clear(done, 2 * experts);
  uint32_t tile_start = blockIdx.x * TILE;
  uint32_t kept = sort_tile(entries, tile_counts, tile_starts, ids, tile_start, n, experts);

  wait_for_previous_kernel();
  gather_counts<16>(starts, done, experts, blockIdx.x, gridDim.x,
                    [&](uint32_t block, uint32_t e) { return table[block * experts + e]; });
  __syncthreads();
  const uint32_t end = find_group_starts(starts, starts, experts, block_size);
  if (blockIdx.x == 0 && threadIdx.x == 0) *padded_total = end;

  while (true) {
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
      const uint32_t place = flat_index(0, item);
      if (place >= kept) break;
      const uint32_t e = entries[place] >> 16, index = tile_start + (entries[place] & 0xffff);
      put(sorted_ids, expert_ids, starts[e] + done[e] + place - tile_starts[e], index, e,
          block_size);
    }
    tile_start += gridDim.x * TILE;
    if (tile_start >= n) return;
    __syncthreads();
    for (uint32_t e = threadIdx.x; e < experts; e += THREADS) done[e] += tile_counts[e];
    kept = sort_tile(entries, tile_counts, tile_starts, ids, tile_start, n, experts);
  }
}
