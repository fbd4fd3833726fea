// The copies of tma.cuh, for cards without TMA. A whole warp makes each: loads by cp.async, and
// stores by ordinary ones, which are done when the call returns.
#pragma once
#include "async.cuh"

constexpr int COPY_LANES = 32;

// As tensor_map.py packs it. Strides count values, and a box is 64 columns wide.
struct TensorMap {
  uint16_t* address;
  int64_t shape[3], strides[3], box[3], unused[6];
};

struct BoxCorner {
  int matrix, row, column;
};

// Calls move(offset in the tile, address in the tensor, inside) for this lane's 16-byte chunks.
template <typename Move>
DEVICE void for_own_chunks(const TensorMap& map, BoxCorner at, Move move) {
  const int row = threadIdx.x % 32 / 8, chunk = threadIdx.x % 8, stride = map.strides[1];
  const int rows = at.column + 8 * chunk < int(map.shape[2]) ? int(map.shape[1]) - at.row - row : 0;
  uint16_t* global = global_pointer(map.address) + at.matrix * map.strides[0] +
                     ((at.row + row) * stride + at.column + 8 * chunk);
#pragma unroll 1
  for (int first = 0; first < int(map.box[1]); first += 16, global += 16 * stride)
#pragma unroll
    for (int i = 0; i < 16; i += 4)
      move(128 * (first + i + row) + 16 * (chunk ^ (i + row) % 8), global + i * stride,
           first + i < rows);
}

DEVICE void tma_begin_loads(uint64_t*, uint32_t) { __syncwarp(); }
DEVICE void tma_end_loads(uint64_t* barrier) { cp_async_arrive(barrier); }

DEVICE void tma_load(void* shared, const TensorMap& map, BoxCorner at, uint64_t*) {
  for_own_chunks(map, at, [&](int offset, uint16_t* global, bool inside) {
    cp_async16(static_cast<uint8_t*>(shared) + offset, global, inside);
  });
}

DEVICE void tma_store(const TensorMap& map, BoxCorner at, const void* shared) {
  for_own_chunks(map, at, [&](int offset, uint16_t* global, bool inside) {
    const uint4 eight = static_cast<const uint4*>(shared)[offset / 16];
    if (inside) *reinterpret_cast<uint4*>(global) = eight;
  });
}

// A lane loads only the chunks that it stored.
template <int PENDING = 0>
DEVICE void tma_store_wait() {}

DEVICE void tma_store_wait_read() {}
DEVICE void fence_proxy_global() {}
