// Eigenpairs of a tridiagonal, all at once, with four lanes to each.
//
// All threads cut the spectrum by Sturm counts. The four lanes go on cutting their cell into five,
// and end with a parabola. Then two of them factorise T − λI from its two ends, and the twist
// between those factorisations gives the vector (Parlett and Dhillon). Nothing here makes the
// vectors of a cluster orthogonal.
#pragma once
#include "sytd2.cuh"
#include "warp.cuh"

constexpr int SECTION_ROUNDS = N == 16 ? 10 : 9;  // for over 2²⁵ cells
constexpr float LARGEST_BEND = 0.2f;              // about one over the gap, in cells
constexpr float LEAST_PIVOT = 1e-8f;              // beside a largest entry of 32 or more
constexpr float RESIDUAL_LIMIT = 8 * EPSILON;

DEVICE float gershgorin_bound(const Tridiagonal& t) {
  float bound = 0;
#pragma unroll
  for (int k = threadIdx.x % 32; k < N; k += 32)
    bound = fmaxf(bound, fabsf(t.d[k]) + fabsf(t.e[k]) + fabsf(t.e[k + 1]));
  return __uint_as_float(__reduce_max_sync(FULL_WARP, __float_as_uint(bound)));
}

// Whether two neighbouring rows stand all but alone, with the same diagonal entry. Their vectors
// would come out alike, and a large batch can't afford to learn that at the end.
DEVICE bool shows_a_double_eigenvalue(const Tridiagonal& t, int n, float bound) {
  bool seen = false;
#pragma unroll
  for (int first = 0; first < N; first += 32) {
    const int k = min(first + int(threadIdx.x % 32), N - 2);
    const float coupling = fabsf(t.e[k]) + fabsf(t.e[k + 1]) + fabsf(t.e[k + 2]);
    seen |= k + 1 < n && coupling + fabsf(t.d[k] - t.d[k + 1]) <= RESIDUAL_LIMIT * bound;
  }
  return __any_sync(FULL_WARP, seen);
}

// The power of two that brings the larger of two minors near 1.
DEVICE float rescaling(float minor, float previous) {
  const uint32_t exponent = __float_as_uint(fmaxf(fabsf(minor), fabsf(previous))) & 0x7f800000;
  return __uint_as_float(0x7f000000 - exponent);
}

struct Sturm {
  int count;
  float determinant;  // over 2^exponent, and a constant
  int exponent;
};

// How many eigenvalues lie below x: the changes of sign among the leading minors of T − xI. The
// minors need one dependent multiply-add a step, where the pivots would need a division.
DEVICE Sturm count_below(const float* d, const float* e_squared, float x) {
  constexpr int WORD = N == 32 ? 32 : 16;  // signs that are counted at once
  float minor = 1, previous = 0;
  int count = 0, exponent = 0;
  uint32_t signs = 0;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    const float next = fmaf(d[k] - x, minor, -e_squared[k] * previous);
    previous = minor, minor = next;
    signs = __funnelshift_l(__float_as_uint(minor), signs, 1);
    if (k % WORD == WORD - 1) count += __popc((signs ^ signs >> 1) & ~0u >> (32 - WORD));
    if (k % 8 == 7 && k + 1 < N) {
      const float scale = rescaling(minor, previous);
      minor *= scale, previous *= scale, exponent -= __float_as_int(scale) >> 23;
    }
  }
  return {count, minor, exponent};
}

// Where in this cell the determinant is zero, by the parabola through its three nearest values. A
// group's lanes have those at 1, 2, 3 and 4. It is `smooth` if no other zero seems near.
DEVICE float root(const Sturm& sturm, int cell, bool& smooth) {
  const int middle = cell < 3 ? 1 : 2;
  const int unit = __shfl_sync(FULL_WARP, sturm.exponent, 0, 4);
  const int shift = min(max(sturm.exponent - unit, -60), 60);
  const float own = sturm.determinant * __int_as_float((127 + shift) << 23);
  float f[3];
#pragma unroll
  for (int k = 0; k < 3; ++k) f[k] = __shfl_sync(FULL_WARP, own, middle - 1 + k, 4);
  const float inverse = approx_rcp(f[2] - f[0]);
  const float bend = fmaf(-2, f[1], f[0] + f[2]) * inverse, step = -4 * f[1] * inverse;
  const float x = fmaf(step, approx_rcp(1 + approx_sqrt(fmaf(2 * bend, step, 1))), middle + 1);
  smooth = fabsf(bend) < LARGEST_BEND && fabsf(x - (cell + 0.5f)) < 0.6f;
  return fminf(fmaxf(x, cell), cell + 1);
}

// How many of all the threads' counts are at most this group's index.
DEVICE int first_cell(int count, int index) {
  __shared__ __align__(16) uint8_t counts[THREADS];
  counts[threadIdx.x] = count;
  __syncthreads();
  constexpr uint32_t BYTES = 0x01010101;
  uint32_t sums = 0;
#pragma unroll
  for (int k = 0; k < N / 16; ++k) {
    const uint4 words = reinterpret_cast<const uint4*>(counts)[4 * k + threadIdx.x % 4];
    auto passed = [&](uint32_t four) { return ((128 + index) * BYTES - four & 128 * BYTES) >> 7; };
    sums += (passed(words.x) + passed(words.y)) + (passed(words.z) + passed(words.w));
  }
  return warp_sum<4>(int(sums * BYTES >> 24));
}

// All groups cut the same intervals at the same points, so the results ascend whatever the
// rounding. They take more than `rounds` where eigenvalues lie close.
DEVICE float find_eigenvalue(const Tridiagonal& t, int n, float bound, int rounds) {
  float d[N], e_squared[N];
  load_floats<N>(d, t.d);
  load_floats<N>(e_squared, t.e);
#pragma unroll
  for (int k = 0; k < N; ++k) {
    if (k >= n) d[k] = 2 * bound;  // Padding adds no change of sign.
    e_squared[k] = fmaf(e_squared[k], e_squared[k], LEAST_PIVOT * LEAST_PIVOT);
  }
  const int index = threadIdx.x / 4, lane = threadIdx.x % 32;
  const uint32_t group = 15u << (lane & 28);
  // Off centre, so that no point falls on the round eigenvalues of structured matrices.
  float low = -1.0009f * bound, width = 2.0031f / (THREADS + 1) * bound;
  float x = fmaf(width, threadIdx.x + 1, low), eigenvalue;
  bool is_found = false;
#pragma unroll 1
  for (int round = 0;; ++round) {
    const Sturm sturm = count_below(d, e_squared, x);
    int cell = __popc(__ballot_sync(FULL_WARP, sturm.count <= index) & group);
    if (round == 0) cell = first_cell(sturm.count, index);
    if (round >= rounds - 1) {
      bool smooth;
      const float estimate = fmaf(width, root(sturm, cell, smooth), low);
      eigenvalue = is_found ? eigenvalue : estimate, is_found |= smooth || index >= n;
      if (__all_sync(FULL_WARP, is_found) || round == SECTION_ROUNDS - 1) return eigenvalue;
    }
    low = fmaf(width, cell, low), width *= 0.2f;
    x = fmaf(width, lane % 4 + 1, low);
  }
}

// T as seen from its top and from its bottom. Here e[k] joins k and k + 1, and is never zero.
struct __align__(16) BothEnds {
  float d[2][N], e[2][N];

  // A warp fills a copy of its own, which needs no barrier.
  DEVICE void fill(const Tridiagonal& t, int n, float bound) {
#pragma unroll
    for (int k = threadIdx.x % 32; k < N; k += 32) {
      const float own = k < n ? t.d[k] : 2 * bound, before = t.e[k], after = t.e[k + 1];
      d[0][k] = d[1][N - 1 - k] = own;
      e[0][k] = after + copysignf(LEAST_PIVOT, after);
      e[1][N - 1 - k] = before + copysignf(LEAST_PIVOT, before);
    }
    __syncwarp();
  }
};

// The value of the lane that works from the other end.
template <typename T>
DEVICE T opposite(T value) {
  return __shfl_xor_sync(FULL_WARP, value, 1);
}

// Writes the group's vector, `folded`, into its SplitRow of `z`: NaN where the residual is too
// large, and zeros for the padding.
DEVICE void find_eigenvector(const BothEnds& t, int n, float bound, float eigenvalue, Tile& z) {
  const int side = threadIdx.x % 2;
  float d[N], e[N];
  load_floats<N>(d, t.d[side]);
  load_floats<N>(e, t.e[side]);

  // ratios[k] is z[k]/z[k + 1] before the twist. As quotients of minors, they wait for no division.
  float ratios[N - 1], minor = 1, carry = LEAST_PIVOT;
#pragma unroll
  for (int k = 0; k < N - 1; ++k) {
    const float next = fmaf(d[k] - eigenvalue, minor, -carry), coupled = e[k] * minor;
    const float scale = k % 8 == 7 ? rescaling(next, minor) : 1;
    ratios[k] = -coupled * approx_rcp(next);
    carry = e[k] * (coupled * scale), minor = next * scale;
  }

  // The twist is the row whose equation is violated least. Its number rides in the low bits.
  uint32_t best = ~0u;
#pragma unroll
  for (int k = 0; k < N / 2; ++k) {
    const float own = k ? fmaf(e[k - 1], ratios[k - 1], d[k] - eigenvalue) : d[k] - eigenvalue;
    const float gamma = own + opposite(e[N - 2 - k] * ratios[N - 2 - k]);
    best = min(best, (__float_as_uint(gamma) & (0x80000000u - N)) | k);
  }
  best ^= side * (N - 1);
  best = min(best, opposite(best));
  const int twist = (best ^ side * (N - 1)) % N;

  float entries[N], squares[2] = {};
#pragma unroll
  for (int k = N - 1; k >= 0; --k)
    entries[k] = k == N - 1 ? k == twist : fmaf(entries[k + 1], ratios[k], k == twist);
#pragma unroll
  for (int k = 0; k < N / 2; ++k) {
    const float beyond = opposite(entries[N - 1 - k]);
    if (k > twist) entries[k] = beyond;
    squares[k % 2] = fmaf(entries[k], entries[k], squares[k % 2]);
  }
  const float inverse_length = approx_rsqrt(warp_sum<2>(squares[0] + squares[1]));
  const bool close = __uint_as_float(best) * inverse_length <= RESIDUAL_LIMIT * bound;
  const int index = threadIdx.x / 4 % N, part = threadIdx.x / 2 % 2;
  float quarter[N / 4];
#pragma unroll
  for (int k = 0; k < N / 4; ++k) {
    const float entry = part ? entries[N / 4 + k] : entries[k];
    quarter[k] = index < n ? entry * (close ? inverse_length : NAN) : 0;
  }
  split_row(z, index).set<N / 4>(side * N / 2 + part * N / 4, quarter);
}
