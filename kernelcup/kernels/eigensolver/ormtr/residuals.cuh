// A lane's part of Gᵀr for its two vectors (sketch/estimate.cuh), laid out as wgmma's sums.
#pragma once
#include "../sketch/estimate.cuh"

struct Residuals {
  float at[PROBES / 2] = {};

  // `projection` is the vectors times [AG G].
  DEVICE void add(const float (&projection)[PROBES], const float (&values)[2]) {
#pragma unroll
    for (int i = 0; i < PROBES / 2; ++i)
      at[i] += projection[i] - values[i / 2 % 2] * projection[PROBES / 2 + i];
  }

  // `vector` is the first of the two.
  DEVICE void judge(const Check& check, int matrix, int vector) const {
    const float allowed = check.allowed_squares(matrix);
    float squares[2] = {};
#pragma unroll
    for (int i = 0; i < PROBES / 2; ++i) squares[i / 2 % 2] += at[i] * at[i];
    check.judge(matrix, vector, squares[0], allowed);
    check.judge(matrix, vector + 8, squares[1], allowed);
  }
};

// What newton_schulz.cu's consumer threads find in one tile.
typedef float4 TileResiduals[PROBES / 8][256];
