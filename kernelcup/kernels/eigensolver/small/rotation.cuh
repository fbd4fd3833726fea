// A Jacobi rotation, in fp32 or fp64. LAPACK: laev2 and rot.
#pragma once
#include "approximate.cuh"

DEVICE float inverse_root(float x) { return approx_rsqrt(x); }
DEVICE double inverse_root(double x) { return rsqrt(x); }
DEVICE float reciprocal(float x) { return approx_rcp(x); }
DEVICE double reciprocal(double x) { return 1 / x; }

// The cosine is kept less one: a small rotation then stays orthogonal to far below one ulp, and
// hundreds of them do not drift.
template <typename T>
struct Rotation {
  T sine, cosine_less_one;

  DEVICE void apply(T& x, T& y) const {
    const T new_x = fma(-sine, y, fma(cosine_less_one, x, x));
    y = fma(sine, x, fma(cosine_less_one, y, y));
    x = new_x;
  }

  // What it takes from the upper diagonal entry and adds to the lower, in annihilating `off`.
  DEVICE T shift(T off) const { return sine * off * reciprocal(1 + cosine_less_one); }

  DEVICE Rotation of_lane(int lane) const {
    return {__shfl_sync(FULL_WARP, sine, lane), __shfl_sync(FULL_WARP, cosine_less_one, lane)};
  }
};

// The rotation by at most 45° that makes [[top, off], [off, bottom]] diagonal.
template <typename T>
DEVICE Rotation<T> annihilate(T top, T off, T bottom, T negligible) {
  constexpr T HALF = 0.5;
  const T half_gap = HALF * (bottom - top);
  const T inverse_radius = inverse_root(fma(half_gap, half_gap, off * off));
  const T cosine_squared = fma(HALF * fabs(half_gap), inverse_radius, HALF);
  const T inverse_cosine = inverse_root(cosine_squared);
  const T sine = copysign(HALF, half_gap) * off * inverse_radius * inverse_cosine;
  const T less_one = -sine * sine * reciprocal(fma(cosine_squared, inverse_cosine, T(1)));
  return fabs(off) > negligible ? Rotation<T>{sine, less_one} : Rotation<T>{0, 0};
}
