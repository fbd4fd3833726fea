// How several clusters share a matrix in cluster_f16.cu: each takes every CLUSTERS-th block column.
//
// All clusters repeat the vector work, with the same bits. Once a column, each vector warp
// all-reduces its sums with the same warp of the other clusters, by packets in global memory. The
// lowest bit of every eight bytes is a phase bit, which the receiver polls, so no fence is needed.
// Packets are double-buffered and no warp can get two columns ahead of another, so the phase flips
// every second column. The buffers start as zeros.
#pragma once
#include "coherent.cuh"
#include "cluster_f16_storage.cuh"

// What a vector warp needs of the symv. Only the cluster that owns column k + 1 has `next_column`
// and `next_diagonal`.
struct Sums {
  int2 products[ROWS_PER_WARP];
  float2 next_column[ROWS_PER_WARP];
  int square, lead;
  float next_diagonal;
};

struct Packet {
  int2 products[ROWS_PER_WARP][32];
  int2 next_column[ROWS_PER_WARP][32];
  int2 scalars[32];  // lane 0: `square` and `lead`; the others: `next_diagonal`
};

// For one vector warp: a double-buffered packet from each cluster. f16.py allocates this size.
struct ExchangeBuffer {
  Packet packets[2][CLUSTERS];
};

static_assert(sizeof(Packet) <= (ALONE ? 9 : 5) * 32 * sizeof(int2), "see f16.py");

DEVICE void allreduce_over_clusters(Sums& sums, ExchangeBuffer& exchange, int cluster, int k) {
  const int lane = threadIdx.x % 32, phase = ~k >> 1 & 1;
  Packet* const packets = exchange.packets[k % 2];
  auto send = [&](int2* at, int x, int y) {
    store_relaxed(at + lane, make_int2(x & ~1 | phase, y));
  };
#pragma unroll
  for (int pass = 0; pass < ROWS_PER_WARP; ++pass) {
    send(packets[cluster].products[pass], sums.products[pass].x, sums.products[pass].y);
    send(packets[cluster].next_column[pass], __float_as_int(sums.next_column[pass].x),
         __float_as_int(sums.next_column[pass].y));
  }
  send(packets[cluster].scalars, sums.square,
       lane ? __float_as_int(sums.next_diagonal) : sums.lead);

  const Packet& column_owner = packets[(k + 1) / 64 % CLUSTERS];
  int stale;
  int2 scalars;
  do {
    stale = 0;
    auto poll = [&](const int2* at) {
      const int2 pair = load_relaxed(at);
      stale |= pair.x ^ phase;
      return make_int2(pair.x & ~1, pair.y);
    };
    scalars = poll(lane < CLUSTERS ? packets[lane].scalars : column_owner.scalars + 1);
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) {
      const int2 next_column = poll(column_owner.next_column[pass] + lane);
      sums.next_column[pass] =
          make_float2(__int_as_float(next_column.x), __int_as_float(next_column.y));
      sums.products[pass] = make_int2(0, 0);
#pragma unroll
      for (int other = 0; other < CLUSTERS; ++other) {
        const int2 share = poll(packets[other].products[pass] + lane);
        sums.products[pass].x += share.x, sums.products[pass].y += share.y;
      }
    }
  } while (__any_sync(FULL_WARP, stale & 1));
  sums.square = __reduce_add_sync(FULL_WARP, lane < CLUSTERS ? scalars.x : 0);
  sums.lead = __reduce_add_sync(FULL_WARP, lane < CLUSTERS ? scalars.y : 0);
  sums.next_diagonal = __int_as_float(__shfl_sync(FULL_WARP, scalars.y, 31));
}
