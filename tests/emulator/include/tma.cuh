// A store is done at once, so a missing wait for it does not show here.
#pragma once
#include "async.cuh"

#if HAS_TMA
constexpr int COPY_LANES = 1;

// As tensor_map.plain packs it. Strides count values.
struct TensorMap {
  uint16_t* address;
  int64_t shape[3], strides[3], box[3], unused[6];
};

struct BoxCorner {
  int matrix, row, column;
};

namespace emu {

// Calls `move` with each 16-byte chunk's offset in the tile, and its address in the tensor.
template <typename Move>
void for_chunks(const void* shared, const TensorMap& map, BoxCorner at, Move move) {
  if (shared_offset(shared) % 1024) fail("a tile must start at a multiple of 1024 bytes");
  if (map.box[0] != 1 || map.box[1] > 256 || map.box[2] != 64 || map.shape[2] % 8 || at.column % 8)
    fail("the emulator has no such box");
  uint16_t* matrix = static_cast<uint16_t*>(working_copy(map.address)) + at.matrix * map.strides[0];
  for (int row = 0; row < map.box[1] && at.row + row < map.shape[1] && at.matrix < map.shape[0];
       ++row)
    for (int chunk = 0; chunk < 8 && at.column + 8 * chunk < map.shape[2]; ++chunk)
      move(128 * row + 16 * (chunk ^ row % 8),
           matrix + (at.row + row) * map.strides[1] + at.column + 8 * chunk);
}

}  // namespace emu

DEVICE void tma_begin_loads(uint64_t* barrier, uint32_t bytes) {
  mbarrier_arrive_expect_tx(barrier, bytes);
}
DEVICE void tma_end_loads(uint64_t*) {}

DEVICE void tma_load(void* shared, const TensorMap& map, BoxCorner at, uint64_t* barrier) {
  alignas(16) static uint8_t tile[256 * 128];
  memset(tile, 0, sizeof tile);
  emu::for_chunks(shared, map, at,
                  [](int offset, uint16_t* global) { memcpy(tile + offset, global, 16); });
  cp_async_bulk(shared, tile, map.box[1] * 128, barrier);
}

DEVICE void tma_store(const TensorMap& map, BoxCorner at, const void* shared) {
  emu::for_chunks(shared, map, at, [shared](int offset, uint16_t* global) {
    memcpy(global, static_cast<const uint8_t*>(shared) + offset, 16);
  });
}

template <int PENDING = 0>
DEVICE void tma_store_wait() {}

DEVICE void tma_store_wait_read() {}
DEVICE void fence_proxy_global() {}
#else
#include "tma_by_warp.cuh"
#endif
