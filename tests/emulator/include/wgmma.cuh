// Products finish at once and are summed in fp32: neither a missing wait nor the short sums of the
// FP8 tensor cores show here.
#pragma once
#include "async.cuh"
#include "common.cuh"
#include "fp8.cuh"
#include "mma.cuh"

DEVICE uint8_t* align_for_tiles(uint8_t* shared) {
  return shared + (-shared_address(shared) & 1023);
}

#if HAS_WGMMA
DEVICE uint64_t tile_descriptor(const void* tile) {
  if (shared_address(tile) % 1024) emu::fail("a tile must start at a multiple of 1024 bytes");
  return reinterpret_cast<size_t>(tile) / 16;
}

DEVICE void wgmma_fence() {}
DEVICE void wgmma_commit() {}

template <int PENDING = 0>
DEVICE void wgmma_wait() {
  __syncwarp();
}

template <int COUNT>
DEVICE void pin_registers(float (&)[COUNT]) {}

namespace emu {

// The hardware swizzles the address itself.
inline const uint8_t* tile_chunk(uint64_t descriptor, int row, int chunk) {
  const uint8_t* start = reinterpret_cast<const uint8_t*>(descriptor * 16);
  const unsigned base = shared_offset(start), plain = base + 128 * row + 16 * chunk;
  return start + int((plain ^ (plain >> 7 & 7) << 4) - base);
}

inline void read_e4m3_row(float (&values)[32], uint64_t descriptor, int row) {
  static float table[256];
  if (!table[1])
    for (int byte = 0; byte < 256; byte++) table[byte] = e4m3_value(byte);
  for (int chunk = 0; chunk < 2; chunk++) {
    const uint8_t* bytes = tile_chunk(descriptor, row, chunk);
    for (int i = 0; i < 16; i++) values[16 * chunk + i] = table[bytes[i]];
  }
}

}  // namespace emu

DEVICE void wgmma_e4m3(float (&d)[64], uint64_t a, uint64_t b, bool accumulate) {
  const int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
  float left[2][32], right[32];
  for (int lower = 0; lower < 2; lower++) emu::read_e4m3_row(left[lower], a, row + 8 * lower);
  for (int j = 0; j < 32; j++) {
    emu::read_e4m3_row(right, b, j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2);
    for (int lower = 0; lower < 2; lower++) {
      float& sum = d[j / 2 * 4 + 2 * lower + j % 2];
      if (!accumulate) sum = 0;
      for (int i = 0; i < 32; i++) sum += left[lower][i] * right[i];
    }
  }
}

template <int COUNT>
DEVICE void wgmma_bf16(float (&d)[COUNT], const uint32_t (&a)[4], uint64_t b) {
  for (int j = 0; j < COUNT / 4; j++) {
    const auto pair = [&](int chunk) {
      const uint8_t* bytes = emu::tile_chunk(b, 8 * j + threadIdx.x % 32 / 4, chunk);
      return reinterpret_cast<const uint32_t*>(bytes)[threadIdx.x % 4];
    };
    mma_bf16(reinterpret_cast<float (&)[4]>(d[4 * j]), a, pair(0), pair(1));
  }
}

DEVICE void wgmma_f16_trans(float (&d)[32], const uint32_t (&a)[4], uint64_t b) {
  for (int j = 0; j < 8; j++) {
    const auto element = [&](int k) -> uint32_t {
      const uint8_t* bytes = emu::tile_chunk(b, threadIdx.x % 4 * 2 + k, j);
      return reinterpret_cast<const uint16_t*>(bytes)[threadIdx.x % 32 / 4];
    };
    mma_f16(reinterpret_cast<float (&)[4]>(d[4 * j]), a, element(0) | element(1) << 16,
            element(8) | element(9) << 16);
  }
}

DEVICE void cp_async_bulk_multicast(void* shared, const void* global, uint32_t bytes,
                                    uint64_t* barrier, uint16_t ranks) {
  for (int rank = 0; rank < 16; rank++)
    if (ranks >> rank & 1) emu::copy_bulk(shared, rank, global, bytes, barrier);
}

DEVICE uint64_t l2_policy(bool) { return 0; }
#else
#include "wgmma_by_warps.cuh"
#endif
