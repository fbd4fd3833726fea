// What the tensor-core kernels share with the kernels that prepare their operands.
//
// Prepared operands are stored as the very bytes that wgmma.cuh wants in shared memory, tile after
// tile along K. A stage is then one plain bulk copy, and the host builds no tensor map.
#pragma once
#include "coherent.cuh"
#include "format.cuh"

constexpr int ROW_BYTES = 128;
constexpr int FP8_TILE_ROWS = 128;  // in a tile of requantised e4m3
constexpr int FP8_TILE_BYTES = FP8_TILE_ROWS * ROW_BYTES;

DEVICE int place_in_tile(uint32_t row, int chunk) {
  return row * ROW_BYTES + (chunk ^ row % 8) * 16;
}

// Whether any block of requantize.cu found a row that would lose too much. The whole block calls
// this. sm90_fp8_gemm.cu lets later kernels start only once the flags are written, so those need
// not wait first.
DEVICE bool any_lossy(const int* lossy, int count) {
  int is_lossy = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += blockDim.x) is_lossy |= load_l2(lossy + i);
  return __syncthreads_or(is_lossy);
}

// Tiles are visited in groups of GROUP_ROWS rows, so those in flight share their operands in L2.
template <int GROUP_ROWS>
DEVICE int2 tile_position(int index, int rows, int columns) {
  const int first_row = index / (GROUP_ROWS * columns) * GROUP_ROWS,
            within = index % (GROUP_ROWS * columns);
  const int height = min(GROUP_ROWS, rows - first_row);
  return make_int2(first_row + within % height, within / height);
}

// A place in a pipeline, with the parity of its mbarriers' current phase.
template <int COUNT>
struct PipelineState {
  int stage = 0;
  uint32_t parity = 0;
  DEVICE void advance() {
    if (++stage == COUNT) stage = 0, parity ^= 1;
  }
};
