// The order in which a persistent block sweeps over the tiles of its slabs: up and down in turn.
#pragma once
#include "panels.cuh"
#include "tma.cuh"

// The sweep that gathers for `panel` and subtracts the one after it. The last has panel −1.
struct Sweep {
  int panel, tiles;

  DEVICE int first() const { return max(2 * panel, 0); }
  DEVICE int length() const { return tiles - first(); }
  DEVICE int tile(int step) const { return panel & 1 ? first() + step : tiles - 1 - step; }
  DEVICE bool subtracts(int tile) const { return tile >= 2 * panel + 2; }
};

// Calls visit(corner, sweep, tile) for every step of this block, in order.
template <typename Visit>
DEVICE void for_each_step(int batch, int tiles, Visit visit) {
  const int slabs = (tiles + 1) / 2;
  for (int item = blockIdx.x; item < batch * slabs; item += gridDim.x)
    for (Sweep sweep{slabs - 1, tiles}; sweep.panel >= -1; --sweep.panel)
#pragma unroll 1
      for (int step = 0; step < sweep.length(); ++step) {
        const int tile = sweep.tile(step);
        visit(BoxCorner{item / slabs, item % slabs * PANEL, tile * TILE}, sweep, tile);
      }
}
