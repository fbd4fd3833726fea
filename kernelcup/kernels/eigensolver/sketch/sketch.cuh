// The probes G, which are PROBES columns of random signs, and the layout of a matrix's sketch.
//
// A warp works on 32 rows. The order of a product's terms is free, so of 16 columns lane (g, t) of
// an mma takes 4t to 4t + 3, and its loads are wide.
#pragma once
#include "half.cuh"
#include "mma.cuh"
#include "warp.cuh"

constexpr int PROBES = 32, PROBE_TILES = PROBES / 8;

// A matrix's sketch is [AG G]ᵀ in fp16: 2·PROBES rows of its order, padded to a multiple of 32.
constexpr int SKETCH_ROWS = 2 * PROBES;

// Sixteen rows of G or of AG, as a lane's right operands: rows 4t to 4t + 3 of each column 8j + g.
struct ProbeRows {
  uint2 tiles[PROBE_TILES];
};

// G from row 16·step on. The hash is MurmurHash3's finaliser.
DEVICE ProbeRows probe_rows(uint32_t step, uint32_t seed) {
  uint32_t x = (32 * step + threadIdx.x % 32) * 0x9e3779b9u + seed;
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  x ^= x >> 16;
  const auto signs = [&](int bit) { return (x << bit & 0x80008000u) | 0x3c003c00u; };
  ProbeRows rows;
#pragma unroll
  for (int j = 0; j < PROBE_TILES; ++j) rows.tiles[j] = make_uint2(signs(2 * j), signs(2 * j + 1));
  return rows;
}

// ‖A‖₁, from the `norms` of multiply_probes.cu. A whole warp calls this.
DEVICE float matrix_norm(const float* norms, int64_t matrix, int strips) {
  float norm = 0.f;
  for (int k = threadIdx.x % 32; k < strips; k += 32)
    norm = fmaxf(norm, norms[matrix * strips + k]);
  return warp_max(norm);
}

DEVICE void multiply_add(float (&sums)[PROBE_TILES][4], const uint32_t (&left)[4],
                         const ProbeRows& right) {
#pragma unroll
  for (int j = 0; j < PROBE_TILES; ++j) mma_f16(sums[j], left, right.tiles[j].x, right.tiles[j].y);
}
