// Eigenpairs of a tridiagonal, all at once, with four lanes to each.
//
// The lanes cut the eigenvalue's interval into five, eleven times over, by Sturm counts. Then two
// of them factorise T − λI from its two ends, and the twist between those factorisations gives the
// vector (Parlett and Dhillon). Nothing here makes the vectors of a cluster orthogonal.
#pragma once
#include "sytd2.cuh"
#include "warp.cuh"

constexpr int SECTION_ROUNDS = 11;    // 5¹¹ > 2²⁵
constexpr float LEAST_PIVOT = 1e-8f;  // beside a largest entry of 32 or more
constexpr float RESIDUAL_LIMIT = 8 * EPSILON;

DEVICE float gershgorin_bound(const Tridiagonal& t) {
  float bound = 0;
#pragma unroll
  for (int k = threadIdx.x % 32; k < N; k += 32)
    bound = fmaxf(bound, fabsf(t.d[k]) + fabsf(t.e[k]) + fabsf(t.e[k + 1]));
  return warp_max(bound);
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
      const uint32_t exponent = __float_as_uint(fmaxf(fabsf(minor), fabsf(previous))) & 0x7f800000;
      const float scale = __uint_as_float(0x7f000000 - exponent);
      minor *= scale, previous *= scale;
    }
  }
  return count;
}

// All groups cut the same intervals at the same points, so the results ascend whatever the
// rounding.
DEVICE float find_eigenvalue(const Tridiagonal& t, int n, float bound) {
  float d[N], e_squared[N];
  load_floats<N>(d, t.d);
  load_floats<N>(e_squared, t.e);
#pragma unroll
  for (int k = 0; k < N; ++k) {
    if (k >= n) d[k] = 2 * bound;  // Padding adds no change of sign.
    e_squared[k] = fmaf(e_squared[k], e_squared[k], LEAST_PIVOT * LEAST_PIVOT);
  }
  const int index = threadIdx.x / 4;
  const uint32_t group = 15u << (threadIdx.x & 28);
  // Off centre, so that no point falls on the round eigenvalues of structured matrices.
  float low = -1.0009f * bound, width = 2.0031f * bound;
#pragma unroll 1
  for (int round = 0; round < SECTION_ROUNDS; ++round) {
    width *= 0.2f;
    const int count = count_below(d, e_squared, fmaf(width, threadIdx.x % 4 + 1, low));
    low = fmaf(width, __popc(__ballot_sync(FULL_WARP, count <= index) & group), low);
  }
  return fmaf(width, 0.5f, low);
}

// Writes the group's vector, not normalised, into its column of `z`, and returns 1/length. That is
// NaN where the residual is too large. `ratios` is scratch.
DEVICE float find_eigenvector(const Tridiagonal& t, int n, float bound, float eigenvalue, Tile& z,
                              Tile* ratios) {
  const int index = threadIdx.x / 4, lane = threadIdx.x % 4;
  const bool from_below = lane % 2, writes = lane < 2;
  const int first = from_below ? N - 1 : 0, step = from_below ? -1 : 1;

  // ratios[0][k] is z[k]/z[k + 1] above the twist, and ratios[1][k] is z[k]/z[k − 1] below it.
  float carry = 0;
#pragma unroll 1
  for (int start = 0; start < N; start += 8) {
    float d[8], e[8];
#pragma unroll
    for (int s = 0; s < 8; ++s) {
      const int k = first + step * (start + s);
      d[s] = t.d[k] - eigenvalue, e[s] = t.e[k + !from_below];
    }
#pragma unroll
    for (int s = 0; s < 8; ++s) {
      const float pivot = d[s] + carry;
      const float inverse = approx_rcp(fabsf(pivot) < LEAST_PIVOT ? LEAST_PIVOT : pivot);
      carry = -e[s] * e[s] * inverse;
      if (writes) ratios[from_below][first + step * (start + s)][index] = -e[s] * inverse;
    }
  }
  __syncwarp();

  // The twist is the row whose equation is violated least. Its number rides in the low bits.
  uint32_t best = ~0u;
#pragma unroll
  for (int k = lane; k < N; k += 4) {
    float gamma = t.d[k] - eigenvalue;
    gamma = fmaf(t.e[k], ratios[0][max(k - 1, 0)][index], gamma);
    gamma = fmaf(t.e[k + 1], ratios[1][min(k + 1, N - 1)][index], gamma);
    const uint32_t padding = k < n ? 0 : ~0u;
    best = min(best, (__float_as_uint(fabsf(gamma)) & ~(N - 1)) | k | padding);
  }
  best = warp_min<4>(best);
  const int twist = best % N;

  float entry = 0, squares = 0;
#pragma unroll 1
  for (int start = N - 8; start >= 0; start -= 8) {
    float ratio[8];
#pragma unroll
    for (int s = 0; s < 8; ++s) ratio[s] = ratios[from_below][first + step * (start + s)][index];
#pragma unroll
    for (int s = 7; s >= 0; --s) {
      const int k = first + step * (start + s);
      entry = k == twist ? 1 : entry * ratio[s];
      squares = fmaf(entry, entry, squares);
      if (writes && (k > twist) == from_below) z[k][index] = entry;
    }
  }
  const float inverse_length = approx_rsqrt(warp_sum<2>(squares) - 1);
  const bool close = __uint_as_float(best) * inverse_length <= RESIDUAL_LIMIT * bound;
  return close ? inverse_length : NAN;
}
