// Two-sided Jacobi in shared memory, with one barrier for each round of n/2 rotations.
//
// Place j is always paired with place pairs + j, and the rows and columns move past them, round
// robin, as they are written to the other of two buffers. A thread owns 2×2 blocks in one column
// pair. It computes that pair's rotation, and takes the rotations of its rows from other lanes.
#pragma once
#include "approximate.cuh"
#include "tile.cuh"

constexpr int MAX_SWEEPS = 40;

// The cosine is kept less one: a small rotation then stays orthogonal to far below one ulp, and
// hundreds of them do not drift.
struct Rotation {
  float sine, cosine_less_one;

  DEVICE void apply(float& x, float& y) const {
    const float new_x = x + fmaf(cosine_less_one, x, -sine * y);
    y += fmaf(cosine_less_one, y, sine * x);
    x = new_x;
  }

  DEVICE Rotation of_lane(int lane) const {
    return {__shfl_sync(FULL_WARP, sine, lane), __shfl_sync(FULL_WARP, cosine_less_one, lane)};
  }
};

// The rotation by at most 45° that makes [[top, off], [off, bottom]] diagonal.
DEVICE Rotation annihilate(float top, float off, float bottom, float negligible) {
  const float half_gap = 0.5f * (bottom - top);
  const float inverse_radius = approx_rsqrt(fmaf(half_gap, half_gap, off * off));
  const float cosine_squared = fmaf(0.5f * fabsf(half_gap), inverse_radius, 0.5f);
  const float inverse_cosine = approx_rsqrt(cosine_squared);
  const float sine = copysignf(0.5f, half_gap) * off * inverse_radius * inverse_cosine;
  const float less_one = -sine * sine * approx_rcp(fmaf(cosine_squared, inverse_cosine, 1));
  return fabsf(off) > negligible ? Rotation{sine, less_one} : Rotation{0, 0};
}

// Where the two members of a pair go for the next round.
DEVICE int2 next_places(int pair, int pairs) {
  if (pairs == 1) return make_int2(0, 1);
  return make_int2(pair == 0 ? 0 : pair == pairs - 1 ? 2 * pairs - 1 : pair + 1,
                   pair == 0 ? 1 : pairs + pair - 1);
}

// tiles[0] holds A, padded with zeros, and tiles[1] the identity. Returns the two tiles that hold
// the diagonalised matrix and its vectors, in no order. An odd n brings a zero row along.
DEVICE Tile* jacobi(Tile* tiles, int n, float largest_entry) {
  constexpr int BLOCKS = N / 16;
  const int pairs = (n + 1) / 2;
  const float tolerance = 0.5f * EPSILON * largest_entry;
  // Threads beyond the matrix follow its last pair, and write nothing.
  const int lane = threadIdx.x % (N / 2), j = min(lane, pairs - 1);
  const int2 columns = next_places(j, pairs);
  // The two groups of a warp work four rows apart, which puts them in different banks.
  const int group = threadIdx.x / (N / 2), first_pair = group / 2 + group % 2 * 4;

  Tile *now = tiles, *next = tiles + 2;
#pragma unroll 1
  for (int round = 0; round < MAX_SWEEPS * 2 * pairs; ++round) {
    const float top = now[0][j][j], off = now[0][j][pairs + j];
    const float bottom = now[0][pairs + j][pairs + j];
    float a[BLOCKS][2][2], v[BLOCKS][2][2];
#pragma unroll
    for (int b = 0; b < BLOCKS; ++b)
#pragma unroll
      for (int r = 0; r < 2; ++r)
#pragma unroll
        for (int c = 0; c < 2; ++c) {
          const int row = r * pairs + min(first_pair + 8 * b, pairs - 1);
          a[b][r][c] = now[0][row][c * pairs + j], v[b][r][c] = now[1][row][c * pairs + j];
        }
    const Rotation own = annihilate(top, off, bottom, 0.25f * tolerance);
    const float shift = own.sine * off * approx_rcp(1 + own.cosine_less_one);

    float largest_off = 0;
#pragma unroll
    for (int b = 0; b < BLOCKS; ++b) {
      const int i = first_pair + 8 * b;
      const Rotation of_rows = own.of_lane(i);
      auto& block = a[b];
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        own.apply(block[r][0], block[r][1]);
        own.apply(v[b][r][0], v[b][r][1]);
      }
#pragma unroll
      for (int c = 0; c < 2; ++c) of_rows.apply(block[0][c], block[1][c]);
      if (i == j)
        block[0][0] = top - shift, block[1][1] = bottom + shift, block[0][1] = block[1][0] = 0;
      if (i >= pairs || lane >= pairs) continue;
      const int2 rows = next_places(i, pairs);
#pragma unroll
      for (int r = 0; r < 2; ++r)
#pragma unroll
        for (int c = 0; c < 2; ++c) {
          const int column = c ? columns.y : columns.x;
          next[0][r ? rows.y : rows.x][column] = block[r][c];
          next[1][r * pairs + i][column] = v[b][r][c];
          if (i != j) largest_off = fmaxf(largest_off, fabsf(block[r][c]));
        }
    }
    Tile* const written = next;
    next = now, now = written;
    if (!__syncthreads_or(largest_off > tolerance)) break;
  }
  return now;
}
