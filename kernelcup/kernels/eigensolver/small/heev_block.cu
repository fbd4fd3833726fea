// The whole eigenproblem for n ≤ N (32 or 64), in fp64 or a complex type. LAPACK: heev, that is
// hetd2, ungtr and steqr.
//
// A CTA takes a matrix, and keeps it by columns in shared memory, where its vectors then replace
// it. A thread has a row. The time is that of the QR iteration's chain of about n² rotations. One
// thread of a further warp computes them, and the rows follow a sweep behind.
#include "scalar.cuh"

#ifndef ORDER
#define ORDER 64
#define WITH_VECTORS 1
#endif

constexpr int N = ORDER, THREADS = N + 32, MAX_SWEEPS = 30 * N;
constexpr real EPSILON = FP64 ? 0x1p-52 : 0x1p-23;
// Both beside a largest entry in [½, 1). A sum of squares under the second may have underflowed.
constexpr real NEGLIGIBLE = EPSILON / 16, LEAST_SQUARE = FP64 ? 1e-290 : 1e-30;

struct Rotation {
  real cosine, sine;
};

// Rotation k turns columns k and k + 1. A sweep with no rotations is the last.
struct Sweep {
  Rotation rotations[N];
  int first, end;
};

struct SharedStorage {
  real d[N + 2], e[N + 2];  // e[k] joins k and k + 1
  Scalar taus[N], v[N], w[N];
  Sweep sweeps[2];
  real largest[THREADS / 32];
  int places[N];
};

// Of a number in the normal range, to within an ulp.
DEVICE double inverse_root(double x) {
  const double y = approx_rsqrt(x), error = fma(-x * y, y, 1.0);
  return fma(y * error, fma(error, 0.375, 0.5), y);
}

DEVICE float inverse_root(float x) {
  const float y = approx_rsqrt(x);
  return fmaf(0.5f * y, fmaf(-x * y, y, 1.f), y);
}

struct Solver {
  SharedStorage& s;
  Scalar* const columns;
  const int n, pitch = n | 1, own = threadIdx.x, lane = threadIdx.x % 32;
  real inverse_scale[2];  // powers of two, whose product may be out of range

  DEVICE Scalar& at(int i, int j) const { return columns[j * pitch + i]; }

  // Calls visit(i) for this lane's share of the indices from `first` on.
  template <typename Visit>
  DEVICE void across_warp(int first, Visit visit) const {
#pragma unroll
    for (int part = 0; part < N; part += 32)
      if (first <= lane + part && lane + part < n) visit(lane + part);
  }

  // Calls use(j, j's place among four, get(j)) from `first` on, with four gets ahead of their uses.
  template <typename Get, typename Use>
  DEVICE void by_fours(int first, Get get, Use use) const {
    for (int j = first; j < n; j += 4) {
      decltype(get(j)) got[4];
#pragma unroll
      for (int u = 0; u < 4; ++u) got[u] = get(min(j + u, n - 1));
#pragma unroll
      for (int u = 0; u < 4; ++u)
        if (j + u < n) use(j + u, u, got[u]);
    }
  }

  // Four partial sums keep equal terms from all rounding one way.
  template <typename Term>
  DEVICE Scalar sum(int first, Term term) const {
    Scalar sums[4] = {};
    by_fours(first, term, [&](int, int u, Scalar x) { sums[u] = sums[u] + x; });
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // False where the matrix holds NaN or Inf.
  DEVICE bool load(const Scalar* a) {
    real largest = 0;
    bool finite = true;
#pragma unroll 4
    for (int place = own; place < n * n; place += THREADS) {
      const int i = place / n, j = place % n;
      if (j > i) continue;
      const Scalar entry = a[place];
      finite &= entry.is_finite();
      at(i, j) = i == j ? Scalar::of(entry.re()) : entry;
      largest = fmax(largest, fmax(fabs(entry.re()), i == j ? 0 : fabs(entry.im())));
    }
    s.largest[own / 32] = warp_max(largest);
    if (__syncthreads_or(!finite)) return false;
    for (const real other : s.largest) largest = fmax(largest, other);
    int exponent;
    frexp(largest, &exponent);
    const int half = exponent / 2;
    const real first = ldexp(real(1), -half), second = ldexp(real(1), half - exponent);
    inverse_scale[0] = ldexp(real(1), half), inverse_scale[1] = ldexp(real(1), exponent - half);
    for (int j = 0; own < n && j <= own; ++j) {
      const Scalar entry = at(own, j) * first * second;
      at(j, own) = entry.conj(), at(own, j) = entry;
    }
    __syncthreads();
    return true;
  }

  // Puts v in s.v, such that (I − τvvᴴ)ᴴ makes column k real and tridiagonal. Returns τ.
  DEVICE Scalar make_reflector(int k) const {
    const Scalar alpha = at(k + 1, k);
    real rest = 0;
    across_warp(k + 2, [&](int i) { rest += at(i, k).square(); });
    rest = warp_sum(rest) + alpha.im() * alpha.im();
    const bool reflects = rest > LEAST_SQUARE;
    const real beta = -copysign(sqrt(fma(alpha.re(), alpha.re(), rest)), alpha.re());
    const Scalar pivot = alpha + Scalar::of(-beta);
    const Scalar tau =
        reflects ? Scalar::of(-pivot.re() / beta, -pivot.im() / beta) : Scalar::of(0);
    const Scalar scale = reflects ? pivot.conj() * (1 / pivot.square()) : Scalar::of(0);
    if (k < own && own < n) s.v[own] = own == k + 1 ? Scalar::of(1) : at(own, k) * scale;
    if (own == 0) s.taus[k] = tau, s.e[k] = reflects ? beta : alpha.re();
    __syncthreads();
    return tau;
  }

  // Leaves each v in its column.
  DEVICE void tridiagonalise() const {
    for (int k = 0; k + 1 < n; ++k) {
      const Scalar tau = make_reflector(k);
      const bool is_live = k < own && own < n;
      if (is_live) s.w[own] = tau * sum(k + 1, [&](int j) { return at(own, j) * s.v[j]; });
      __syncthreads();
      Scalar w_v = {};
      across_warp(k + 1, [&](int i) { w_v = w_v.plus(s.w[i].conj(), s.v[i]); });
      const real shift = (tau * w_v.summed_over_warp()).re();
      if (is_live) {
        const Scalar v = at(own, k) = s.v[own], w = s.w[own] + v * -shift;
        by_fours(
            k + 1,
            [&](int j) { return at(own, j).plus(-v, s.w[j].conj()).plus(-w, s.v[j].conj()); },
            [&](int j, int, Scalar x) { at(own, j) = x; });
      }
      __syncthreads();
    }
    if (own < n) s.d[own] = at(own, own).re();
    __syncthreads();
  }

  // Replaces the reflectors by their product, from the last one back. Here a thread has a column.
  DEVICE void form_basis() const {
    for (int k = n - 1; k >= 0; --k) {
      const bool is_live = k <= own && own < n;
      if (is_live) at(k, own) = at(own, k) = Scalar::of(own == k);
      __syncthreads();
      if (is_live && k > 0) {
        const Scalar* const v = &at(0, k - 1);
        const Scalar along = sum(k, [&](int i) { return v[i].conj() * at(i, own); });
        const Scalar step = -s.taus[k - 1] * along;
        by_fours(
            k, [&](int i) { return at(i, own).plus(step, v[i]); },
            [&](int i, int, Scalar x) { at(i, own) = x; });
      }
      __syncthreads();
    }
  }

  // The first row of the unreduced block that ends at `end`. A warp calls this.
  DEVICE int block_start(int end) const {
    int first = 0;
    across_warp(1, [&](int i) {
      const real beside = fmin(fabs(s.d[i - 1]), fabs(s.d[i]));
      if (i <= end && fabs(s.e[i - 1]) <= fmax(NEGLIGIBLE, EPSILON / 2 * beside)) first = i;
    });
    return __reduce_max_sync(FULL_WARP, first);
  }

  // One implicit QR step with Wilkinson's shift, which chases a bulge from `first` down to `end`.
  DEVICE void chase(int first, int end, Rotation* rotations) const {
    const real half_gap = (s.d[end - 1] - s.d[end]) / 2, square = s.e[end - 1] * s.e[end - 1];
    const real radius = copysign(sqrt(fma(half_gap, half_gap, square)), half_gap);
    real g = s.d[first] - s.d[end] + square / (half_gap + radius), length = 0;
    real cosine = 1, sine = 1, upper = s.d[first], d = s.d[first + 1], e = s.e[first];
#pragma unroll 2
    for (int i = first; i < end; ++i) {
      const real next_d = s.d[i + 2], next_e = s.e[i + 1];
      const real bulge = sine * e, off = cosine * e, length_squared = fma(g, g, bulge * bulge);
      const real unscaled = fma(d - upper, bulge, 2 * off * g);
      const bool rotates = length_squared > LEAST_SQUARE;
      const real inverse = rotates ? inverse_root(length_squared) : 0;
      cosine = rotates ? g * inverse : 1, sine = bulge * inverse, length = length_squared * inverse;
      const real r = rotates ? unscaled * inverse : 2 * off, moved = sine * r;
      g = fma(cosine, r, -off);
      rotations[i] = {cosine, sine}, s.d[i] = upper + moved;
      if (i > 0) s.e[i - 1] = i > first ? length : 0;
      upper = d - moved, d = next_d, e = next_e;
    }
    s.d[end] = upper, s.e[end - 1] = g;
  }

  DEVICE void rotate_row(const Sweep& sweep) const {
    const int end = sweep.end;
    Scalar left = at(own, sweep.first), right = at(own, sweep.first + 1);
    for (int i = sweep.first; i < end; ++i) {
      const Scalar next = at(own, min(i + 2, end));
      const Rotation rotation = sweep.rotations[i];
      at(own, i) = left * rotation.cosine + right * rotation.sine;
      left = right * rotation.cosine + left * -rotation.sine, right = next;
    }
    at(own, end) = left;
  }

  // False if it does not converge.
  DEVICE bool diagonalise() const {
    for (int count = 0, end = n - 1; count < MAX_SWEEPS; ++count) {
      Sweep& sweep = s.sweeps[count % 2];
      if (own >= N) {
        int first;
        while ((first = block_start(end)) == end && end > 0) --end;
        if (lane == 0 && first < end) chase(first, end, sweep.rotations);
        if (lane == 0) sweep.first = first, sweep.end = end;
      }
      __syncthreads();
      if (sweep.end == 0) return true;
      if (WITH_VECTORS && own < n) rotate_row(sweep);
    }
    return false;
  }

  DEVICE void store_sorted(real* values, Scalar* vectors) const {
    if (own < n) {
      int rank = 0;
      for (int k = 0; k < n; ++k) rank += k < own ? s.d[k] <= s.d[own] : s.d[k] < s.d[own];
      values[rank] = s.d[own] * inverse_scale[0] * inverse_scale[1], s.places[rank] = own;
    }
    __syncthreads();
    for (int j = 0; WITH_VECTORS && own < n && j < n; ++j)
      vectors[j * n + own] = at(own, s.places[j]);
  }
};

// Dynamic shared memory holds n·(n | 1) entries. A matrix that holds NaN or Inf gets NaN
// throughout.
//   a        in   [batch, n, n], of which the lower triangle is read
//   values   out  [batch, n], ascending
//   vectors  out  [batch, n, n], an eigenvector to a row; unused without WITH_VECTORS
extern "C" __global__ void __launch_bounds__(THREADS)
    heev_block(const Scalar* __restrict__ a, real* __restrict__ values,
               Scalar* __restrict__ vectors, int n) {
  DYNAMIC_SHARED(shared);
  __shared__ SharedStorage s;
  const int64_t matrix = blockIdx.x;
  values += matrix * n, vectors += matrix * n * n;
  Solver solver{s, reinterpret_cast<Scalar*>(shared), n};
  if (solver.load(a + matrix * n * n)) {
    solver.tridiagonalise();
    if (WITH_VECTORS) solver.form_basis();
    if (solver.diagonalise()) return solver.store_sorted(values, vectors);
  }
  for (int i = threadIdx.x; WITH_VECTORS && i < n * n; i += THREADS) vectors[i] = Scalar::of(NAN);
  for (int i = threadIdx.x; i < n; i += THREADS) values[i] = NAN;
}
