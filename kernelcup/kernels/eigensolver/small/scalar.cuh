// A matrix entry, real or complex, in single or double precision.
#pragma once
#include "warp.cuh"

#ifndef FP64
#define FP64 1
#define COMPLEX 1
#endif

#if FP64
typedef double real;
#else
typedef float real;
#endif

// Without COMPLEX, `im()` is a constant zero that takes no room.
struct alignas(sizeof(real) << COMPLEX) Scalar {
  real part[1 + COMPLEX];

  static DEVICE Scalar of(real re, real im = 0) {
    Scalar z;
    z.part[COMPLEX] = im, z.part[0] = re;
    return z;
  }
  DEVICE real re() const { return part[0]; }
  DEVICE real im() const { return COMPLEX ? part[COMPLEX] : 0; }
  DEVICE Scalar conj() const { return of(re(), -im()); }
  DEVICE real square() const { return COMPLEX ? fma(re(), re(), im() * im()) : re() * re(); }
  DEVICE bool is_finite() const { return re() * 0 + im() * 0 == 0; }

  DEVICE Scalar operator-() const { return of(-re(), -im()); }
  DEVICE Scalar operator+(Scalar z) const { return of(re() + z.re(), im() + z.im()); }
  DEVICE Scalar operator*(real x) const { return of(re() * x, im() * x); }
  DEVICE Scalar operator*(Scalar z) const { return of(0).plus(*this, z); }

  // This plus x·y.
  DEVICE Scalar plus(Scalar x, Scalar y) const {
    const real first = fma(x.re(), y.re(), re());
    if (!COMPLEX) return of(first);
    return of(fma(-x.im(), y.im(), first), fma(x.re(), y.im(), fma(x.im(), y.re(), im())));
  }

  DEVICE Scalar summed_over_warp() const {
    return of(warp_sum(re()), COMPLEX ? warp_sum(im()) : 0);
  }
};
