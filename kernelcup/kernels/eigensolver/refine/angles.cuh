// Which rotations a step of refinement can make. It makes them to first order, so an angle θ costs
// θ² of orthogonality, which the next step restores.
#pragma once
#include "common.cuh"

constexpr double EPSILON = 0x1p-52;
constexpr double LARGE_ANGLE = 0x1p-7;  // Vectors that need more are in one cluster.

struct Angles {
  double last;     // the largest angle that needs no next step
  double typical;  // the root mean square of the eigenvalues

  DEVICE Angles(double frobenius_norm, int n)
      : last(sqrt(EPSILON / n)), typical(frobenius_norm * rsqrt(double(n))) {}

  // Whether rounding in the products that measured this coupling could have made it.
  DEVICE bool is_noise(double coupling, double value, double other) const {
    return fabs(coupling) <= EPSILON * fmax(typical, fmax(fabs(value), fabs(other)));
  }
};
