// The probes G, which are PROBES columns of random signs, and the layout of a matrix's sketch AG.
//
// A warp works on 32 rows. The order of a product's terms is free, so of 16 columns lane (g, t) of
// an mma takes 4t to 4t + 3, and its loads are wide.
#pragma once
#include "half.cuh"
#include "mma.cuh"
#include "warp.cuh"

constexpr int PROBES = 32, PROBE_TILES = PROBES / 8;

// Sixteen rows of G or of AG in fp16, as a lane's right operands: rows 4t to 4t + 3 of each column
// 8j + g. A sketch is [padded / 16, 32 lanes] of these.
struct alignas(16) ProbeRows {
  uint32_t tiles[PROBE_TILES][2];
};

// G from row 16·step on. The hash is MurmurHash3's finaliser.
DEVICE ProbeRows probe_rows(uint32_t step, uint32_t seed) {
  uint32_t x = (32 * step + threadIdx.x % 32) * 0x9e3779b9u + seed;
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  x ^= x >> 16;
  ProbeRows rows;
#pragma unroll
  for (int i = 0; i < 2 * PROBE_TILES; ++i)
    rows.tiles[i / 2][i % 2] = (x << i & 0x80008000u) | 0x3c003c00u;
  return rows;
}

DEVICE void multiply_add(float (&sums)[PROBE_TILES][4], const uint32_t (&left)[4],
                         const ProbeRows& right) {
#pragma unroll
  for (int j = 0; j < PROBE_TILES; ++j)
    mma_f16(sums[j], left, right.tiles[j][0], right.tiles[j][1]);
}
