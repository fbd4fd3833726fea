// Unblocked Householder tridiagonalisation in fp32, with the lower triangle in one cluster.
//
// The blocks share the tiles (tiled_matrix.cuh), and own the slices of 64 rows in turn, from the
// last one up. A column takes two exchanges by st.async, and no other barrier: the tiles send their
// parts of the product to the owners, which send v, w and the next column to all. Each exchange
// waits for the one before, so one buffer is enough. The kernel stops `remaining` columns early.
#include "cluster.cuh"
#include "scale.cuh"
#include "tiled_matrix.cuh"
#include "tiled_rows.cuh"

#ifndef CLUSTER
#define CLUSTER 2
#define SIDE 8  // the most slices
#endif

constexpr int OWNED = (SIDE + CLUSTER - 1) / CLUSTER,
              PASSES = (OWNED * TILE + THREADS - 1) / THREADS;
constexpr int IN_SHARED = (SIDE * (SIDE + 1) / 2 + CLUSTER - 1) / CLUSTER - WARPS;

struct Storage {
  StoredTile tiles[IN_SHARED];
  Vectors vectors[SIDE];
  float products[OWNED][SIDE][TILE], column[OWNED][TILE];  // and column k + 1
  float picked[WARPS][TILE];
  Totals totals[CLUSTER * WARPS];
  float corner;
  uint64_t vectors_arrived, products_arrived;
};

template <typename T>
DEVICE void send(void* at, int peer, T value, uint64_t* arrived) {
  if constexpr (CLUSTER == 1)
    *static_cast<T*>(at) = value;
  else
    store_async(static_cast<T*>(at), peer, value, arrived);
}

struct Reduction {
  Storage& s;
  WarpTiles<IN_SHARED, false> tiles;
  const int start;
  const Results out;
  const int side = tiles.side, rank = tiles.rank, warp = tiles.warp, lane = threadIdx.x % 32;
  OwnRow own[PASSES];

  DEVICE static int own_index(int pass) { return (pass * THREADS + threadIdx.x) / TILE; }
  DEVICE int own_slice(int pass) const { return side - 1 - rank - CLUSTER * own_index(pass); }

  DEVICE void expect(uint64_t* arrived, int bytes) const {
    if (CLUSTER > 1 && threadIdx.x == 0) mbarrier_arrive_expect_tx(arrived, bytes);
  }

  DEVICE void await(uint64_t* arrived, int k) const {
    CLUSTER == 1 ? __syncthreads() : mbarrier_wait(arrived, (k - start) % 2);
  }

  DEVICE void send_row(int pass, float v, float w) const {
    Vectors& vectors = s.vectors[own_slice(pass)];
    const int at = threadIdx.x % TILE;
#pragma unroll
    for (int peer = 0; peer < CLUSTER; ++peer) {
      send(vectors[V] + at, peer, v, &s.vectors_arrived);
      send(vectors[W] + at, peer, w, &s.vectors_arrived);
      send(vectors[REST] + at, peer, own[pass].rest, &s.vectors_arrived);
    }
  }

  DEVICE void load(const Source& source) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      own[pass].row = TILE * own_slice(pass) + threadIdx.x % TILE;
      if (own_slice(pass) < 0) continue;
      own[pass].take(start, source.at(own[pass].row, start), out);
      send_row(pass, 0.f, 0.f);
    }
    tiles.load(source);
  }

  // `owners` are the blocks that still have a live slice.
  DEVICE void send_products(int k, int owners, Place place, const Products& products,
                            Totals& totals) const {
    const auto send_part = [&](int to, int other, int at, float2 sums) {
      const uint32_t from_end = side - 1 - to;
      send(s.products[from_end / CLUSTER][side - 1 - other] + at, from_end % CLUSTER, sums,
           &s.products_arrived);
      totals.count(sums, s.vectors[to][REST] + at, TILE * to + at, k);
    };
    const auto [row, column] = place;
    send_part(row, column, Products::first_across(), products.across);
    if (row != column) send_part(column, row, Products::first_down(), products.down);
    if (column != (k + 1) / TILE) return;
    __syncwarp();
    const uint32_t from_end = side - 1 - row;
    send(s.column[from_end / CLUSTER] + 2 * lane, from_end % CLUSTER,
         reinterpret_cast<float2*>(s.picked[warp])[lane], &s.products_arrived);
    if (row == column && lane < owners)
      send(&s.corner, lane, s.picked[warp][(k + 1) % TILE], &s.products_arrived);
    __syncwarp();
  }

  // Applies the update of column k − 1 and, unless that is all, multiplies by the rest of column k.
  DEVICE void multiply(int k, bool only_update) {
    const int slices = side - (k + 1) / TILE, owners = min(slices, CLUSTER);
    Totals totals = own[0].hand_in();
    if (PASSES > 1) totals = totals + own[PASSES - 1].hand_in();
    expect(&s.vectors_arrived, (side - k / TILE) * sizeof(Vectors));
    await(&s.vectors_arrived, k);
#pragma unroll 1
    for (int slot = warp; tiles.tile_in(slot) < tiles_of(slices); slot += WARPS) {
      const Place place = tiles.place_of(slot);
      const Products products =
          tiles.pass(slot, s.vectors[place.row_slice], s.vectors[place.column_slice],
                     k + 1 - TILE * place.column_slice, s.picked[warp]);
      if (!only_update) send_products(k, owners, place, products, totals);
    }
    totals = totals.over_lanes();
    if (lane < owners && !only_update)
      send(&s.totals[rank * WARPS + warp], lane, totals, &s.products_arrived);
  }

  DEVICE void finish_column(int k) {
    const int first = (k + 1) / TILE, slices = side - first;
    const int owned = (slices - rank + CLUSTER - 1) / CLUSTER;
    if (!owned) return;
    expect(&s.products_arrived, owned * (slices + 1) * TILE * 4 + sizeof s.totals + 4);
    await(&s.products_arrived, k);
    if (own_slice(0) < first) return;
    constexpr int WIDTH = CLUSTER < 4 ? CLUSTER * WARPS : 32;
    Totals totals = s.totals[lane % WIDTH];
#pragma unroll
    for (int i = WIDTH; i < CLUSTER * WARPS; i += WIDTH) totals = totals + s.totals[i + lane];
    totals = totals.over_lanes<WIDTH>();
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      if (own_slice(pass) < first) break;
      const int index = own_index(pass), at = threadIdx.x % TILE;
      float a_rest[2] = {};
#pragma unroll
      for (int i = 0; i < SIDE; ++i) a_rest[i % 2] += i < slices ? s.products[index][i][at] : 0.f;
      const RowStep step =
          own[pass].finish(k, totals, a_rest[0] + a_rest[1], s.column[index][at], s.corner, out);
      send_row(pass, step.v, step.w);
    }
  }

  DEVICE void reduce(int end) {
#pragma unroll 1
    for (int k = start;; ++k) {
      multiply(k, k == end);
      if (k == end) return;
      finish_column(k);
    }
  }
};

// `source` is the last size×size part of an n×n matrix. If it is the whole, it comes with
// `magnitudes`, is scaled here, and `scales` says by what.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    tiled_cluster(const float* source, int size, const uint32_t* magnitudes, float* scales,
                  float* remainder, int remaining, int n, int padded, float* reflectors,
                  float* taus, float* diagonal, float* offdiagonal) {
  DYNAMIC_SHARED(memory);
  Storage& s = *reinterpret_cast<Storage*>(memory);
  const int side = (size + TILE - 1) / TILE, start = TILE * side - size,
            rank = blockIdx.x % CLUSTER;
  const int64_t matrix = blockIdx.x / CLUSTER;
  const float scale = magnitudes ? matrix_scale(magnitudes[matrix], n) : 1.f;
  if (magnitudes && threadIdx.x == 0 && rank == 0) scales[matrix] = scale;
  if constexpr (CLUSTER > 1) {
    if (threadIdx.x == 0) {
      mbarrier_init(&s.vectors_arrived, 1);
      mbarrier_init(&s.products_arrived, 1);
      mbarrier_init_fence();
    }
    cluster_sync();
  }
  Reduction reduction{s,
                      {s.tiles, nullptr, side, CLUSTER, rank},
                      start,
                      {reflectors, taus, diagonal, offdiagonal, padded, matrix, n - TILE * side}};
  reduction.load({source + matrix * size * size, size, start, scale});
  reduction.reduce(TILE * side - remaining);
  reduction.tiles.hand_over(remainder + matrix * remaining * remaining, remaining);
  if constexpr (CLUSTER > 1) cluster_sync();
}
