// How the back-transform's kernels cut up a matrix.
#pragma once
#include "common.cuh"

constexpr int PANEL = 128;  // reflectors in a panel, and eigenvectors in a slab
constexpr int TILE = 64;    // columns that move together

constexpr int TILE_ALIGNMENT = 1024;  // of swizzled tiles: `align_for_tiles` may skip this much

// A word for each slab, by which fused_f16.cu tells that the slab is in global memory. They lie in
// the last row of U, left of its panel, where larft.cu can zero them at no cost.
DEVICE uint32_t* slab_flags(void* u_matrix, int matrix, int padded) {
  const int64_t last_row = (int64_t(matrix) + 1) * padded - 1;
  return reinterpret_cast<uint32_t*>(static_cast<uint16_t*>(u_matrix) + last_row * padded);
}
