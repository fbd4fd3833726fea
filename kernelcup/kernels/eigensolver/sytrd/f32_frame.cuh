// The fp32 kernels put a matrix in the bottom right corner of a square of their own size, the
// frame. These are its input and its outputs, indexed by the frame's rows and columns.
#pragma once
#include "common.cuh"

// The lower triangle of a square that begins at row `start`.
struct Source {
  const float* elements;
  int size, start;
  float scale;

  // A constant `further` along the row costs no arithmetic.
  DEVICE float lower(int row, int column, int further = 0) const {
    const float* const near = elements + ((row - start) * size - start + column);
    return column + further >= start ? __ldg(near + further) * scale : 0.f;
  }
  DEVICE float at(int row, int column) const { return lower(max(row, column), min(row, column)); }
};

// These start as zeros.
struct Outputs {
  float *reflectors, *taus, *diagonal, *offdiagonal;
  int padded;

  // The frame's first row is row `origin` of the matrix.
  DEVICE Outputs(float* reflectors, float* taus, float* diagonal, float* offdiagonal, int padded,
                 int64_t matrix, int origin)
      : reflectors(reflectors + (matrix * padded + origin) * padded + origin),
        taus(taus + matrix * padded + origin),
        diagonal(diagonal + matrix * padded + origin),
        offdiagonal(offdiagonal + matrix * padded + origin),
        padded(padded) {}
};
