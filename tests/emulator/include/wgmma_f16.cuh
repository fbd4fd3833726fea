#pragma once
#include "wgmma.cuh"

namespace emu {

inline uint32_t own_pair(uint64_t descriptor, int row, int chunk) {
  return reinterpret_cast<const uint32_t*>(tile_chunk(descriptor, row, chunk))[threadIdx.x % 4];
}

}  // namespace emu

DEVICE void wgmma_f16(float (&d)[64], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  if (!accumulate) memset(d, 0, sizeof d);
  for (int j = 0; j < 16; ++j) {
    const int row = 8 * j + threadIdx.x % 32 / 4;
    mma_f16(reinterpret_cast<float (&)[4]>(d[4 * j]), a, emu::own_pair(b, row, 0),
            emu::own_pair(b, row, 1));
  }
}

DEVICE void wgmma_f16(float (&d)[64], uint64_t a, uint64_t b, bool accumulate) {
  const int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
  uint32_t fragment[4];
  for (int i = 0; i < 4; ++i) fragment[i] = emu::own_pair(a, row + i % 2 * 8, i / 2);
  wgmma_f16(d, fragment, b, accumulate);
}

template <bool ROWS>
DEVICE void wgmma_f16(float (&d)[32], const uint32_t (&a)[4], uint64_t b) {
  for (int j = 0; j < 8; ++j) {
    auto element = [&](int k) -> uint32_t {
      const int g = threadIdx.x % 32 / 4;
      const uint8_t* chunk = ROWS ? emu::tile_chunk(b, k, j) : emu::tile_chunk(b, 8 * j + g, k / 8);
      return reinterpret_cast<const uint16_t*>(chunk)[ROWS ? g : k % 8];
    };
    const int k = threadIdx.x % 4 * 2;
    mma_f16(reinterpret_cast<float (&)[4]>(d[4 * j]), a, element(k) | element(k + 1) << 16,
            element(k + 8) | element(k + 9) << 16);
  }
}
