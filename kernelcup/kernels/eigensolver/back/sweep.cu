// Applies the folded panels to fp16 eigenvectors of any length, in place (sm_90a):
// Y ← Y − (Y·Vᵀ)·U, last panel first.
//
// Rows of Y are independent, so a block takes a slab of 128 through every panel. One sweep over the
// columns subtracts a panel and gathers Y·Vᵀ for the next from the fresh tile. L2 bandwidth is the
// limit, so shared memory caches the slab, tile t in slot t mod SLOTS, and the sweeps go up and
// down in turn: each starts among the tiles that the last one left there.
//
// The grid is persistent. Two warpgroups multiply, one's rounding hidden behind the other's
// products; in a third, one thread feeds V and U through a ring and another runs the cache.
#include "registers.cuh"
#include "sweep_order.cuh"
#include "tile_ring.cuh"

#ifndef SLOTS
#define SLOTS 8
#endif

constexpr int STAGES = 14 - SLOTS;

struct Shared {
  Tile slots[SLOTS], ring[STAGES];
  uint64_t full[STAGES], empty[STAGES];
  uint64_t ready[SLOTS], done[SLOTS];  // a phase for each visit to the slot
  BoxCorner cached[SLOTS];
};

// Which phase each slot's barriers are in.
struct Parities {
  uint32_t bits = 0;

  DEVICE uint32_t next(int slot) {
    bits ^= 1 << slot;
    return ~bits >> slot & 1;
  }
};

DEVICE void run_cache(Shared& shared, const TensorMap& y, int batch, int tiles) {
  Parities parities;
  for (int slot = 0; slot < SLOTS; ++slot) shared.cached[slot].matrix = -1;
  const auto vacate = [&](int slot) {
    if (shared.cached[slot].matrix >= 0) tma_store(y, shared.cached[slot], shared.slots[slot]);
  };
  for_each_step(batch, tiles, [&](BoxCorner wanted, Sweep, int tile) {
    const int slot = tile % SLOTS;
    const BoxCorner old = shared.cached[slot];
    mbarrier_wait(shared.done + slot, parities.next(slot) ^ 1);
    if (old.matrix == wanted.matrix && old.row == wanted.row && old.column == wanted.column)
      return mbarrier_arrive(shared.ready + slot);
    vacate(slot);
    tma_store_wait<1>();  // The wanted tile may be any of the earlier stores.
    tma_store_wait_read();
    shared.cached[slot] = wanted;
    mbarrier_arrive_expect_tx(shared.ready + slot, TILE_BYTES);
    tma_load(shared.slots[slot], y, wanted, shared.ready + slot);
  });
  for (int slot = 0; slot < SLOTS; ++slot) {
    mbarrier_wait(shared.done + slot, parities.next(slot) ^ 1);
    vacate(slot);
  }
  tma_store_wait();
}

DEVICE void multiply(Shared& shared, Ring<STAGES>& ring, int batch, int tiles) {
  const int slabs = (tiles + 1) / 2;
  Parities parities;
  Operand<PANEL> weights = {};  // −Y·Vᵀ of the panel that is yet to be subtracted
  Operand<TILE> rows;
  float gathered[PANEL / 2] = {};
  const auto await = [&](int tile) {
    mbarrier_wait(shared.ready + tile % SLOTS, parities.next(tile % SLOTS));
    return tile % SLOTS;
  };
  const auto hand_back = [&](int slot) {
    fence_proxy_async();
    warp_arrive(shared.done + slot);
  };
  for (int item = blockIdx.x; item < batch * slabs; item += gridDim.x) {
    Sweep sweep{slabs - 1, tiles};
    for (; sweep.panel >= 0; --sweep.panel) {
      int held = -1;
#pragma unroll 1
      for (int step = 0; step < sweep.length(); ++step) {
        const int tile = sweep.tile(step), slot = await(tile);
        if (sweep.subtracts(tile)) {
          subtract(ring, shared.slots[slot], weights, rows, held);
          write_rows(shared.slots[slot], rows);
        } else {
          wgmma_wait<0>();
          if (held >= 0) ring.release(held);
          read_rows(rows, shared.slots[slot]);
        }
        held = ring.take();
        start_gather(gathered, rows, ring.tiles[held], step > 0);
        hand_back(slot);
      }
      wgmma_wait<0>();
      ring.release(held);
      round_sums(weights, gathered, -1);
    }
#pragma unroll 1
    for (int step = 0; step < tiles; ++step) {
      const int slot = await(sweep.tile(step));
      subtract(ring, shared.slots[slot], weights, rows, -1);
      write_rows(shared.slots[slot], rows);
      hand_back(slot);
    }
  }
}

// y, v and u map the eigenvectors, the reflectors and the folded panels.
extern "C" __global__ void __launch_bounds__(384, 1)
    sweep(const __grid_constant__ TensorMap y, const __grid_constant__ TensorMap v,
          const __grid_constant__ TensorMap u, int batch, int padded) {
  DYNAMIC_SHARED(memory);
  Shared& shared = *reinterpret_cast<Shared*>(align_for_tiles(memory));
  Ring<STAGES> ring{shared.ring, shared.full, shared.empty};
  ring.init();
  if (threadIdx.x < SLOTS) {
    mbarrier_init(shared.ready + threadIdx.x, 1);
    mbarrier_init(shared.done + threadIdx.x, CONSUMER_WARPS);
  }
  mbarrier_init_fence();
  __syncthreads();
  const int tiles = (padded + TILE - 1) / TILE;

  if (__shfl_sync(FULL_WARP, threadIdx.x / 32, 0) < CONSUMER_WARPS) {
    raise_registers_to<232>();
    multiply(shared, ring, batch, tiles);
  } else {
    lower_registers_to<40>();
    if (threadIdx.x == 256)
      for_each_step(batch, tiles, [&](BoxCorner at, Sweep sweep, int tile) {
        if (sweep.subtracts(tile)) ring.load(u, {at.matrix, (sweep.panel + 1) * PANEL, at.column});
        if (sweep.panel >= 0) ring.load(v, {at.matrix, sweep.panel * PANEL, at.column});
      });
    if (threadIdx.x == 288) run_cache(shared, y, batch, tiles);
  }
}
