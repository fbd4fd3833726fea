// The sketch of a matrix: AG and G, where G has PROBES columns of random signs.
#pragma once
#include "half.cuh"
#include "mma.cuh"
#include "warp.cuh"

constexpr int PROBES = 32, PROBE_TILES = PROBES / 8;
constexpr int WARPS = 2;  // Each takes a strip of 16 rows. Small CTAs spread one matrix widely.

// Sixteen rows of AG and then of G, transposed, in fp16. The order of a product's terms is free, so
// lane (g, t) of an mma takes rows 4t to 4t + 3, and its loads are wide.
struct alignas(16) SketchStrip {
  uint16_t columns[2 * PROBES][16];
};

static_assert(sizeof(SketchStrip) == 2048, "__init__.py allocates this size");
