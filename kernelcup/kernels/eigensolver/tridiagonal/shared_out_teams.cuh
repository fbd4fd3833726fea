// How several clusters work on one matrix: as teams, each with every TEAMS-th column of blocks.
//
// All teams do the same vector work, to the same bits. Once a column, a vector warp swaps its sums
// with its opposite numbers through L2. The lowest bit of each eight bytes is a tag that says when
// they are fresh, so no fence is needed. Columns use two mailboxes in turn and no warp gets two
// ahead of its partners, so a tag that flips every second column is enough. Mailboxes start as
// zeros.
#pragma once
#include "coherent.cuh"
#include "shared_out_storage.cuh"

// What a vector warp needs of the matrix warps' work. Only the team with column k + 1 has `picked`
// and `corner`.
struct Sums {
  int2 products[PASSES];
  float2 picked[PASSES];
  int square, lead;
  float corner;
};

struct Letter {
  int2 products[PASSES][32];
  int2 picked[PASSES][32];
  int2 scalars[32];  // the square and the lead in the first, and the corner in the others
};

// One vector warp's and its partners'.
struct Mailboxes {
  Letter letters[2][TEAMS];
};

DEVICE void add_other_teams(Sums& sums, Mailboxes& mailboxes, int team, int k) {
  const int lane = threadIdx.x % 32, tag = ~k >> 1 & 1;
  Letter* const letters = mailboxes.letters[k % 2];
  auto post = [&](int2* at, int x, int y) { store_relaxed(at + lane, make_int2(x & ~1 | tag, y)); };
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    post(letters[team].products[pass], sums.products[pass].x, sums.products[pass].y);
    post(letters[team].picked[pass], __float_as_int(sums.picked[pass].x),
         __float_as_int(sums.picked[pass].y));
  }
  post(letters[team].scalars, sums.square, lane ? __float_as_int(sums.corner) : sums.lead);

  const Letter& with_column = letters[(k + 1) / 64 % TEAMS];
  int stale;
  int2 scalars;
  do {
    stale = 0;
    auto collect = [&](const int2* at) {
      const int2 pair = load_relaxed(at);
      stale |= pair.x ^ tag;
      return make_int2(pair.x & ~1, pair.y);
    };
    scalars = collect(lane < TEAMS ? letters[lane].scalars : with_column.scalars + 1);
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int2 picked = collect(with_column.picked[pass] + lane);
      sums.picked[pass] = make_float2(__int_as_float(picked.x), __int_as_float(picked.y));
      sums.products[pass] = make_int2(0, 0);
#pragma unroll
      for (int other = 0; other < TEAMS; ++other) {
        const int2 share = collect(letters[other].products[pass] + lane);
        sums.products[pass].x += share.x, sums.products[pass].y += share.y;
      }
    }
  } while (__any_sync(FULL_WARP, stale & 1));
  sums.square = __reduce_add_sync(FULL_WARP, lane < TEAMS ? scalars.x : 0);
  sums.lead = __reduce_add_sync(FULL_WARP, lane < TEAMS ? scalars.y : 0);
  sums.corner = __int_as_float(__shfl_sync(FULL_WARP, scalars.y, 31));
}
