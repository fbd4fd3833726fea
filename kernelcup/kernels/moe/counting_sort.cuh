// The steps of a counting sort of token indices by expert, for a block that takes a tile of the
// ids. The kernels' arguments:
//
//   ids           in   [n] the expert of each token's choice; any other value is dropped
//   sorted_ids    out  [slots] indices into `ids` by expert, each group padded with n to
//   `block_size` expert_ids    out  [blocks] the expert of each `block_size` slots, or -1
//   padded_total  out  [1] where the last group's padding ends
#pragma once
#include "common.cuh"

#ifndef THREADS
#define THREADS 1024
#endif
#ifndef ITEMS
#define ITEMS 4  // ids that a thread holds at once
#endif

constexpr uint32_t TILE = THREADS * ITEMS;
constexpr uint32_t DROPPED = 0xffffffffu;

DEVICE uint32_t flat_index(uint32_t tile_start, int item) {
  return tile_start + item * THREADS + threadIdx.x;
}

// Ids are read as unsigned, so that one comparison with the number of experts drops both kinds.
DEVICE void load_ids(uint32_t (&expert)[ITEMS], const uint32_t* ids, uint32_t tile_start,
                     uint32_t n) {
#pragma unroll
  for (int item = 0; item < ITEMS; item++) {
    const uint32_t index = flat_index(tile_start, item);
    expert[item] = index < n ? ids[index] : DROPPED;
  }
}

DEVICE void clear(uint32_t* shared, uint32_t count) {
#pragma unroll 1
  for (uint32_t i = threadIdx.x; i < count; i += THREADS) shared[i] = 0;
}

// The whole grid calls this, and each thread takes a share.
DEVICE void fill(int* out, uint32_t begin, uint32_t end, int value) {
#pragma unroll 1
  for (uint32_t i = begin + blockIdx.x * THREADS + threadIdx.x; i < end; i += gridDim.x * THREADS)
    out[i] = value;
}

DEVICE void count_and_rank(uint32_t (&rank)[ITEMS], uint32_t* counts,
                           const uint32_t (&expert)[ITEMS], uint32_t experts) {
#pragma unroll
  for (int item = 0; item < ITEMS; item++)
    if (expert[item] < experts) rank[item] = atomicAdd(counts + expert[item], 1u);
}

// Adds each expert's counts from all `blocks` to `totals`, and from those below `self` to `before`.
// With fewer experts than threads, several threads share the blocks of one expert.
template <int UNROLL, typename CountOf>
DEVICE void gather_counts(uint32_t* totals, uint32_t* before, uint32_t experts, uint32_t self,
                          uint32_t blocks, CountOf count_of) {
  const uint32_t sharers = max(1u, min(THREADS / experts, blocks));
#pragma unroll 1
  for (uint32_t slot = threadIdx.x; slot < experts * sharers; slot += THREADS) {
    const uint32_t expert = slot % experts;
    uint32_t all = 0, earlier = 0;
#pragma unroll 1
    for (uint32_t first = slot / experts; first < blocks; first += UNROLL * sharers) {
#pragma unroll
      for (int i = 0; i < UNROLL; i++) {
        const uint32_t block = first + i * sharers;
        const uint32_t count = block < blocks ? count_of(block, expert) : 0;
        all += count;
        earlier += block < self ? count : 0;
      }
    }
    atomicAdd(totals + expert, all);
    atomicAdd(before + expert, earlier);
  }
}

// Writes where each expert's padded group begins, and returns where the last one ends. The two
// arrays may be the same.
DEVICE uint32_t find_group_starts(uint32_t* starts, const uint32_t* totals, uint32_t experts,
                                  uint32_t block_size) {
  __shared__ uint32_t warp_totals[32];
  const uint32_t lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  uint32_t end = 0;
#pragma unroll 1
  for (uint32_t first = 0; first < experts; first += THREADS) {
    const uint32_t expert = first + threadIdx.x;
    const uint32_t count = expert < experts ? totals[expert] : 0;
    const uint32_t padded = (count + block_size - 1) / block_size * block_size;
    uint32_t running = padded;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
      const uint32_t below = __shfl_up_sync(FULL_WARP, running, step);
      if (lane >= step) running += below;
    }
    if (lane == 31) warp_totals[warp] = running;
    __syncthreads();
    const uint32_t of_warp = lane < THREADS / 32 ? warp_totals[lane] : 0;
    const uint32_t start = end + __reduce_add_sync(FULL_WARP, lane < warp ? of_warp : 0);
    if (expert < experts) starts[expert] = start + running - padded;
    end += __reduce_add_sync(FULL_WARP, of_warp);
    __syncthreads();
  }
  return end;
}

// Padding comes last, so every block of the output has an index in its first slot to name it.
DEVICE void put(int* sorted_ids, int* expert_ids, uint32_t slot, uint32_t index, uint32_t expert,
                uint32_t block_size) {
  sorted_ids[slot] = index;
  if (slot % block_size == 0) expert_ids[slot / block_size] = expert;
}
