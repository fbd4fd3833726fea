// The fp16 products of wgmma.cuh and wgmma_f16.cuh, for cards without wgmma. Each warp multiplies
// its own 16 rows by ldmatrix and mma.sync, from the same tiles, and is done when the call returns.
#pragma once
#include "async.cuh"
#include "mma.cuh"

// In units of 16 bytes. The mask lets the compiler see which chunk of a row an offset names.
DEVICE uint64_t tile_descriptor(const void* tile) { return shared_address(tile) / 16 & ~63u; }
DEVICE uint64_t four_tiles_descriptor(const void* first) { return tile_descriptor(first); }

DEVICE void wgmma_fence() {}
DEVICE void wgmma_commit() {}

// The caller may free the tiles next, and a TMA copy could overtake an ldmatrix still in flight.
template <int PENDING = 0>
DEVICE void wgmma_wait() {
  fence_proxy_async();
}

template <int COUNT>
DEVICE void pin_registers(float (&)[COUNT]) {}

// The 16 rows or columns of an operand from `first` on, as four 8×8 matrices. Their order is that
// of mma's A if LEFT, and else that of two of its B. With ROWS, the tile's rows run along K.
template <bool LEFT, bool ROWS>
DEVICE void read_operand(uint32_t (&block)[4], uint32_t descriptor, int first) {
  const uint32_t lane = threadIdx.x % 32, early = lane / 8 % 2, late = lane / 16;
  const uint32_t row = lane % 8 + 8 * (LEFT == ROWS ? late : early);
  const uint32_t chunk = descriptor % 8 + (ROWS ? first % 64 / 8 : 0);
  const uint32_t own = 128 * row + 16 * ((chunk + (LEFT == ROWS ? early : late)) ^ lane % 8);
  const uint32_t start = 16 * (descriptor & ~7u) + own;
  if (ROWS)
    ldmatrix_trans(block, shared_pointer(start) + first / 64 * 8192);
  else
    ldmatrix(block, shared_pointer(start) + 128 * first);
}

template <bool B_ROWS, int COUNT>
DEVICE void warp_product(float (&d)[COUNT], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  if (!accumulate)
#pragma unroll
    for (float& sum : d) sum = 0;
#pragma unroll
  for (int j = 0; j < COUNT / 8; ++j) {
    uint32_t block[4];
    read_operand<false, B_ROWS>(block, b, 16 * j);
    mma_f16(reinterpret_cast<float (&)[4]>(d[8 * j]), a, block[0], block[1]);
    mma_f16(reinterpret_cast<float (&)[4]>(d[8 * j + 4]), a, block[2], block[3]);
  }
}

template <bool A_ROWS = false, bool B_ROWS = false, int COUNT>
DEVICE void wgmma_f16(float (&d)[COUNT], uint64_t a, uint64_t b, bool accumulate) {
  uint32_t left[4];
  read_operand<true, A_ROWS>(left, a, threadIdx.x / 32 % 4 * 16);
  warp_product<B_ROWS>(d, left, b, accumulate);
}

template <bool B_ROWS = false, int COUNT>
DEVICE void wgmma_f16(float (&d)[COUNT], const uint32_t (&a)[4], uint64_t b,
                      bool accumulate = true) {
  warp_product<B_ROWS>(d, a, b, accumulate);
}

DEVICE void wgmma_f16_trans(float (&d)[32], const uint32_t (&a)[4], uint64_t b) {
  warp_product<true>(d, a, b, true);
}
