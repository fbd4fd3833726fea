// Estimates the each residual r = Aq − λq. Since A is symmetric, Gᵀr = (AG)ᵀq − λ·Gᵀq,
// and the mean of its squares estimates ‖r‖₂².
#pragma once
#include "../sketch/sketch.cuh"

// What a kernel needs to flag the matrices that have an eigenpair whose residual seems large.
struct Check {
  const float* scales;  // with `norms`, as in multiply_probes.cu. NaN passes a matrix.
  const float* norms;
  const float* values;  // [batch, n]
  bool* flags;          // [batch], cleared
  float limit;          // of ‖r‖₂/‖A‖₁
  int n;

  DEVICE int strips() const { return (n + 31) / 32; }

  DEVICE float scaled_value(int64_t matrix, int vector) const {
    return vector < n ? values[matrix * n + vector] * scales[matrix] : 0.f;
  }

  // The most that the squares of Gᵀr may add up to. A whole warp calls this.
  DEVICE float allowed_squares(int64_t matrix) const {
    const float allowed = limit * matrix_norm(norms, matrix, strips());
    return PROBES * allowed * allowed;
  }

  // Four neighbouring lanes have the `squares` of one vector between them.
  DEVICE void judge(int64_t matrix, int vector, float squares, float allowed) const {
    const bool is_small = warp_sum<4>(squares) <= allowed;
    if (!is_small && vector < n && scales[matrix] == scales[matrix]) flags[matrix] = true;
  }
};
