// What the tensor-core kernels share with the kernels that prepare their operands.
//
// Prepared operands are stored as the very bytes that wgmma.cuh wants in shared memory, tile after
// tile along K. A stage is then one plain bulk copy, and the host builds no tensor map.
#pragma once
#include "coherent.cuh"
#include "format.cuh"

constexpr int ROW_BYTES = 128;
constexpr int FOLDED_ROWS = 128;  // in a tile of folded e4m3
constexpr int FOLDED_TILE_BYTES = FOLDED_ROWS * ROW_BYTES;

DEVICE int place_in_tile(uint32_t row, int chunk) {
  return row * ROW_BYTES + (chunk ^ row % 8) * 16;
}

// Whether any block of fold.cu found a row that may not be folded. The whole block calls this.
// fp8_gemm.cu lets later kernels start only once fold.cu has ended, so those need not wait first.
DEVICE bool fold_refused(const int* refusals, int count) {
  int refused = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += blockDim.x) refused |= load_l2(refusals + i);
  return __syncthreads_or(refused);
}

// Tiles are visited in bands of HEIGHT rows, so that those in flight share their operands in L2.
template <int HEIGHT>
DEVICE int2 tile_position(int index, int rows, int columns) {
  const int first_row = index / (HEIGHT * columns) * HEIGHT, within = index % (HEIGHT * columns);
  const int height = min(HEIGHT, rows - first_row);
  return make_int2(first_row + within % height, within / height);
}

// A place in a ring of stages, with the parity of its mbarriers' current phase.
template <int COUNT>
struct Ring {
  int stage = 0;
  uint32_t parity = 0;
  DEVICE void advance() {
    if (++stage == COUNT) stage = 0, parity ^= 1;
  }
};
