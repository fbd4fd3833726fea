// Eigenpairs of a tridiagonal, all at once, with four lanes to each.
//
// A warp cuts the spectrum into 33 by Sturm counts, and the four lanes go on cutting their interval
// into five. Then two of them factorise T − λI from its two ends, and the twist between those
// factorisations gives the vector (Parlett and Dhillon). Nothing here makes the vectors of a
// cluster orthogonal.
#pragma once
#include "sytd2.cuh"
#include "warp.cuh"

constexpr int SECTION_ROUNDS = 10;    // 33·5⁹ > 2²⁵
constexpr float LEAST_PIVOT = 1e-8f;  // beside a largest entry of 32 or more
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
  for (int k = threadIdx.x % 32; k < N - 1; k += 32) {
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

// How many eigenvalues lie below x: the changes of sign among the leading minors of T − xI. The
// minors need one dependent multiply-add a step, where the pivots would need a division.
DEVICE int count_below(const float* d, const float* e_squared, float x) {
  float minor = 1, previous = 0;
  int count = 0;
  uint32_t signs = 0;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    const float next = fmaf(d[k] - x, minor, -e_squared[k] * previous);
    previous = minor, minor = next;
    signs = __funnelshift_l(__float_as_uint(minor), signs, 1);
    if (k % 16 == 15) count += __popc((signs ^ (signs >> 1)) & 0xffff);
    if (k % 8 == 7 && k + 1 < N) {
      const float scale = rescaling(minor, previous);
      minor *= scale, previous *= scale;
    }
  }
  return count;
}

// All groups cut the same intervals at the same points, so the results ascend whatever the
// rounding.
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
  float low = -1.0009f * bound, width = 2.0031f / 33 * bound, point = lane + 1;
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    const int count = count_below(d, e_squared, fmaf(width, point, low));
    uint32_t passed = __ballot_sync(FULL_WARP, count <= index) & group;
    if (round == 0) {
#pragma unroll
      for (int other = 0; other < 8; ++other) {
        const uint32_t votes = __ballot_sync(FULL_WARP, count <= (index & ~7) + other);
        if (other == index % 8) passed = votes;
      }
    }
    low = fmaf(width, __popc(passed), low);
    width *= 0.2f, point = lane % 4 + 1;
  }
  return fmaf(width, 2.5f, low);
}

// T as seen from its top and from its bottom. Here e[k] joins k and k + 1, and is never zero.
struct __align__(16) BothEnds {
  float d[2][N], e[2][N];

  // A warp fills a copy of its own, which needs no barrier.
  DEVICE void fill(const Tridiagonal& t, int n, float bound) {
#pragma unroll
    for (int k = threadIdx.x % 32; k < N; k += 32) {
      d[0][k] = d[1][N - 1 - k] = k < n ? t.d[k] : 2 * bound;
      e[0][k] = t.e[k + 1] + copysignf(LEAST_PIVOT, t.e[k + 1]);
      e[1][N - 1 - k] = t.e[k] + copysignf(LEAST_PIVOT, t.e[k]);
    }
    __syncwarp();
  }
};

// The value of the lane that works from the other end.
template <typename T>
DEVICE T opposite(T value) {
  return __shfl_xor_sync(FULL_WARP, value, 1);
}

// Writes the group's vector, `folded` and not normalised, into its row of `z`, and returns
// 1/length. That is NaN where the residual is too large.
DEVICE float find_eigenvector(const BothEnds& t, float bound, float eigenvalue, Tile& z) {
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
#pragma unroll
  for (int k = 0; k < N / 2; k += 4)
    if (threadIdx.x % 4 < 2)
      *reinterpret_cast<float4*>(&z[threadIdx.x / 4][side * N / 2 + k]) =
          make_float4(entries[k], entries[k + 1], entries[k + 2], entries[k + 3]);
  const float inverse_length = approx_rsqrt(warp_sum<2>(squares[0] + squares[1]));
  const bool close = __uint_as_float(best) * inverse_length <= RESIDUAL_LIMIT * bound;
  return close ? inverse_length : NAN;
}
