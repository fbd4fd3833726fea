#pragma once
#include "wgmma.cuh"

#if HAS_WGMMA
namespace emu {

// This lane's two values along K, in the given half of K, for row or column `index` of an operand.
template <bool ROWS>
uint32_t operand_pair(uint64_t descriptor, int index, int half) {
  const int k = 8 * half + threadIdx.x % 4 * 2;
  if (!ROWS)
    return reinterpret_cast<const uint32_t*>(tile_chunk(descriptor, index, half))[k % 8 / 2];
  const auto value = [&](int row) -> uint32_t {
    const uint8_t* chunk = tile_chunk(descriptor + index / 64 * 512, row, index % 64 / 8);
    return reinterpret_cast<const uint16_t*>(chunk)[index % 8];
  };
  return value(k) | value(k + 1) << 16;
}

template <bool B_ROWS, int COUNT>
void group_product(float (&d)[COUNT], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  if (!accumulate) memset(d, 0, sizeof d);
  for (int j = 0; j < COUNT / 4; ++j) {
    const int column = 8 * j + threadIdx.x % 32 / 4;
    ::mma_f16(reinterpret_cast<float (&)[4]>(d[4 * j]), a, operand_pair<B_ROWS>(b, column, 0),
              operand_pair<B_ROWS>(b, column, 1));
  }
}

template <bool A_ROWS, bool B_ROWS, int COUNT>
void group_product(float (&d)[COUNT], uint64_t a, uint64_t b, bool accumulate) {
  const int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
  uint32_t fragment[4];
  for (int i = 0; i < 4; ++i) fragment[i] = operand_pair<A_ROWS>(a, row + i % 2 * 8, i / 2);
  group_product<B_ROWS>(d, fragment, b, accumulate);
}

}  // namespace emu

DEVICE void wgmma_f16(float (&d)[64], uint64_t a, uint64_t b, bool accumulate) {
  emu::group_product<false, false>(d, a, b, accumulate);
}

DEVICE void wgmma_f16(float (&d)[64], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  emu::group_product<false>(d, a, b, accumulate);
}

template <bool ROWS>
DEVICE void wgmma_f16(float (&d)[32], const uint32_t (&a)[4], uint64_t b) {
  emu::group_product<ROWS>(d, a, b, true);
}

DEVICE uint64_t four_tiles_descriptor(const void* first) { return tile_descriptor(first); }

template <bool A_ROWS, bool B_ROWS>
DEVICE void wgmma_f16(float (&d)[128], uint64_t a, uint64_t b, bool accumulate) {
  emu::group_product<A_ROWS, B_ROWS>(d, a, b, accumulate);
}
#endif
