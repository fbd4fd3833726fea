// A CTA's slice of the spectrum, and the perturbed tridiagonal matrix that it is found from.
#pragma once
#include "async.cuh"
#include "warp.cuh"

#ifndef BLOCKS
#define BLOCKS 11
#define WITH_VECTORS 1
#endif

constexpr int ORDER = 16 * BLOCKS;  // n with its padding
// A slot has an eigenvalue and two lanes. A slice's neighbours take one at each end, for its gaps.
constexpr int SLOTS = 64, WORKERS = 2 * SLOTS;
constexpr int AHEAD = 4;  // rows that a recurrence loads before it needs them
enum NamedBarrier { AMONG_WORKERS = 1, PANELS_READY };

// All beside a largest entry of 1. The padding's eigenvalues lie above the others.
constexpr double PERTURBATION = WITH_VECTORS ? 1.6e-7 * ORDER : 0, LEAST_COUPLING = 0x1p-20,
                 PADDING = 4;

DEVICE void sync_workers() { barrier_sync(AMONG_WORKERS, WORKERS); }

struct Slice {
  int first, count, n;

  DEVICE Slice(int slice, int slices, int n)
      : first(n * slice / slices), count(n * (slice + 1) / slices - first), n(n) {}
  DEVICE int index(int slot) const { return first - 1 + slot; }
  DEVICE bool owns(int slot) const { return slot >= 1 && slot <= count; }
  DEVICE bool uses(int slot) const {
    return slot <= count + 1 && index(slot) >= 0 && index(slot) < n;
  }
};

// Of a number in the normal range, to within an ulp.
DEVICE double reciprocal(double x) {
  const double y = approx_rcp(x), error = fma(-x, y, 1.0);
  return fma(y, fma(error, error, error), y);
}

// From −1 to 1.
DEVICE double pseudorandom(uint32_t x) {
  x = (x ^ x >> 16) * 0x7feb352du;
  x = (x ^ x >> 15) * 0x846ca68bu;
  return int(x ^ x >> 16) * 0x1p-31;
}

// The matrix as sytrd left it: e[k] joins k and k + 1.
struct Given {
  const float *d, *e;
  int n;
  float largest, bound;  // of the entries; and of the eigenvalues, over that
  uint32_t hash;

  DEVICE float coupling(int k) const { return k >= 0 && k + 1 < n ? e[k] : 0; }

  DEVICE Given(const float* d, const float* e, int n) : d(d), e(e), n(n) {
    uint32_t entry = 0, row = 0, sum = 0;
#pragma unroll
    for (int k = threadIdx.x % 32; k < ORDER + threadIdx.x % 32; k += 32) {
      const float own = k < n ? fabsf(d[k]) : 0, next = fabsf(coupling(k));
      entry = max(entry, max(__float_as_uint(own), __float_as_uint(next)) & 0x7fffffff);
      row = max(row, __float_as_uint(own + next + fabsf(coupling(k - 1))));
      sum += __float_as_uint(own + next);
    }
    largest = __uint_as_float(__reduce_max_sync(FULL_WARP, entry));
    const float gershgorin = __uint_as_float(__reduce_max_sync(FULL_WARP, row));
    bound = gershgorin * inverse() + 1e-3f, hash = __reduce_add_sync(FULL_WARP, sum);
  }

  DEVICE float inverse() const { return largest > 0 ? approx_rcp(largest) : 0; }
};

struct Tridiagonal {
  // The minors of T − xI, each times a positive constant, follow m′ = (a − b·x)·m − m″. The
  // constants start anew every 16 rows, to stay in range: there m″ is multiplied by the last b.
  double2 rows[ORDER + AHEAD];  // a and b
  // From the top and from the bottom: the diagonal entry, and minus the coupling before it.
  double2 steps[2][ORDER + AHEAD];
  double inverses[2][ORDER + AHEAD];  // of the coupling after it, which at the far end is 1

  // The workers call this.
  DEVICE void fill(const Given& given, int attempt) {
    const double scale = given.inverse();
    auto coupling = [&](int k) {
      const double e = given.coupling(k) * scale;
      return k < 0 || k + 1 == ORDER ? 1 : copysign(fmax(fabs(e), LEAST_COUPLING), e);
    };
#pragma unroll
    for (int k = threadIdx.x; k < ORDER + threadIdx.x; k += WORKERS) {
      const double noise = PERTURBATION * pseudorandom(given.hash + attempt * ORDER + k);
      const double d = k < given.n ? fma(double(given.d[k]), scale, noise) : PADDING;
      const double before = coupling(k - 1), after = coupling(k);
      double divisor = before * before;
#pragma unroll
      for (int step = 2; step < 16; step *= 2) {
        const double earlier = __shfl_up_sync(FULL_WARP, divisor, step);
        if (k % 16 >= step) divisor *= earlier;
      }
      const double last = __shfl_up_sync(FULL_WARP, divisor, 1);
      const double b = (k % 16 ? last : 1) * reciprocal(divisor);
      if (k >= ORDER) continue;
      rows[k] = make_double2(d * b, b);
      if (!WITH_VECTORS) continue;
      steps[0][k] = make_double2(d, -before), inverses[0][k] = reciprocal(after);
      steps[1][ORDER - 1 - k] = make_double2(d, -after),
                           inverses[1][ORDER - 1 - k] = reciprocal(before);
    }
    sync_workers();
  }
};

// Two terms of a recurrence, which stand for themselves times 2^exponent.
struct Terms {
  double last = 1, previous = 0;
  int exponent = 0;

  DEVICE int magnitude() const {
    return (max(__double2hiint(last) & 0x7fffffff, __double2hiint(previous) & 0x7fffffff) >> 20) -
           1023;
  }
  DEVICE void push(double next) { previous = last, last = next; }
  DEVICE void shrink(int bits) {
    const double scale = __hiloint2double((1023 - bits) << 20, 0);
    last *= scale, previous *= scale, exponent += bits;
  }
};
