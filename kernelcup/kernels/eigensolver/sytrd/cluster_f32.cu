// Unblocked Householder tridiagonalisation of up to 1024 columns in fp32, a cluster for each matrix.
// LAPACK: sytd2, stopped `remaining` columns early.
//
// The CTAs hold the lower triangle's tiles in registers and shared memory (f32_tiles.cuh). Each
// slice of 64 rows also has a CTA for an owner, cyclically from the last one up. A column takes two
// exchanges by st.async, and no other barrier: the tiles' warps send their parts of the symv to the
// owners, which send v, w and the next column to all. Each exchange waits for the one before, so
// one buffer is enough. A cluster of one uses plain stores, and may stream some tiles from L2.
#include "cluster.cuh"
#include "scale.cuh"
#include "f32_tiles.cuh"
#include "f32_rows.cuh"

#ifndef CLUSTER_SIZE
#define CLUSTER_SIZE 2
#define SIDE 8  // the most slices
#endif
#ifndef STREAMED
#define STREAMED 0  // tiles of a matrix
#endif

constexpr int OWNED = (SIDE + CLUSTER_SIZE - 1) / CLUSTER_SIZE,
              PASSES = (OWNED * TILE + THREADS - 1) / THREADS;
constexpr int IN_SHARED =
    (SIDE * (SIDE + 1) / 2 - STREAMED + CLUSTER_SIZE - 1) / CLUSTER_SIZE - WARPS;

struct SharedStorage {
  StoredTile tiles[IN_SHARED];
  Vectors vectors[SIDE];
  float products[OWNED][SIDE][TILE], column[OWNED][TILE];  // and column k + 1
  float next_column[WARPS][TILE];
  ColumnSums column_sums[CLUSTER_SIZE * WARPS];
  float next_diagonal;
  uint64_t vectors_arrived, products_arrived;
};

#ifdef SHARED_BYTES
static_assert(sizeof(SharedStorage) <= SHARED_BYTES, "the launcher gives too little shared memory");
#endif

template <typename T>
DEVICE void send(void* at, int peer, T value, uint64_t* arrived) {
  if constexpr (CLUSTER_SIZE == 1)
    *static_cast<T*>(at) = value;
  else
    store_async(static_cast<T*>(at), peer, value, arrived);
}

struct Reduction {
  SharedStorage& s;
  WarpTiles<IN_SHARED, (STREAMED > 0)> tiles;
  const int start;
  const Outputs out;
  const int side = tiles.side, rank = tiles.rank, warp = tiles.warp, lane = threadIdx.x % 32;
  RowOwner own[PASSES];

  DEVICE static int own_index(int pass) { return (pass * THREADS + threadIdx.x) / TILE; }
  DEVICE int own_slice(int pass) const { return side - 1 - rank - CLUSTER_SIZE * own_index(pass); }

  DEVICE void expect(uint64_t* arrived, int bytes) const {
    if (CLUSTER_SIZE > 1 && threadIdx.x == 0) mbarrier_arrive_expect_tx(arrived, bytes);
  }

  DEVICE void await(uint64_t* arrived, int k) const {
    CLUSTER_SIZE == 1 ? __syncthreads() : mbarrier_wait(arrived, (k - start) % 2);
  }

  DEVICE void send_row(int pass, float v, float w) const {
    Vectors& vectors = s.vectors[own_slice(pass)];
    const int at = threadIdx.x % TILE;
#pragma unroll
    for (int peer = 0; peer < CLUSTER_SIZE; ++peer) {
      send(vectors[V] + at, peer, v, &s.vectors_arrived);
      send(vectors[W] + at, peer, w, &s.vectors_arrived);
      send(vectors[TAIL] + at, peer, own[pass].tail, &s.vectors_arrived);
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

  // `owners` are the CTAs that still have a live slice.
  DEVICE void send_products(int k, int owners, TileCoord coord, const Products& products,
                            ColumnSums& column_sums) const {
    const auto send_part = [&](int to, int other, int at, float2 sums) {
      const uint32_t from_end = side - 1 - to;
      send(s.products[from_end / CLUSTER_SIZE][side - 1 - other] + at, from_end % CLUSTER_SIZE,
           sums, &s.products_arrived);
      column_sums.count(sums, s.vectors[to][TAIL] + at, TILE * to + at, k);
    };
    const auto [row, column] = coord;
    send_part(row, column, Products::first_across(), products.across);
    if (row != column) send_part(column, row, Products::first_down(), products.down);
    if (column != (k + 1) / TILE) return;
    __syncwarp();
    const uint32_t from_end = side - 1 - row;
    send(s.column[from_end / CLUSTER_SIZE] + 2 * lane, from_end % CLUSTER_SIZE,
         reinterpret_cast<float2*>(s.next_column[warp])[lane], &s.products_arrived);
    if (row == column && lane < owners)
      send(&s.next_diagonal, lane, s.next_column[warp][(k + 1) % TILE], &s.products_arrived);
    __syncwarp();
  }

  // Applies the update of column k − 1 and, unless that is all, multiplies by the tail of column k.
  DEVICE void multiply(int k, bool only_update) {
    const int slices = side - (k + 1) / TILE, owners = min(slices, CLUSTER_SIZE);
    ColumnSums column_sums = own[0].contribution();
    if (PASSES > 1) column_sums = column_sums + own[PASSES - 1].contribution();
    expect(&s.vectors_arrived, (side - k / TILE) * sizeof(Vectors));
    await(&s.vectors_arrived, k);
#pragma unroll 1
    for (int slot = warp; tiles.tile_in(slot) < tiles_of(slices); slot += WARPS) {
      const TileCoord coord = tiles.coord_of(slot);
      const Products products =
          tiles.pass(slot, s.vectors[coord.row_slice], s.vectors[coord.column_slice],
                     k + 1 - TILE * coord.column_slice, s.next_column[warp]);
      if (!only_update) send_products(k, owners, coord, products, column_sums);
    }
    column_sums = column_sums.over_lanes();
    if (lane < owners && !only_update)
      send(&s.column_sums[rank * WARPS + warp], lane, column_sums, &s.products_arrived);
  }

  DEVICE void finish_column(int k) {
    const int first = (k + 1) / TILE, slices = side - first;
    const int owned = (slices - rank + CLUSTER_SIZE - 1) / CLUSTER_SIZE;
    if (!owned) return;
    expect(&s.products_arrived, owned * (slices + 1) * TILE * 4 + sizeof s.column_sums + 4);
    await(&s.products_arrived, k);
    if (own_slice(0) < first) return;
    constexpr int WIDTH = CLUSTER_SIZE < 4 ? CLUSTER_SIZE * WARPS : 32;
    ColumnSums column_sums = s.column_sums[lane % WIDTH];
#pragma unroll
    for (int i = WIDTH; i < CLUSTER_SIZE * WARPS; i += WIDTH)
      column_sums = column_sums + s.column_sums[i + lane];
    column_sums = column_sums.over_lanes<WIDTH>();
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      if (own_slice(pass) < first) break;
      const int index = own_index(pass), at = threadIdx.x % TILE;
      float a_tail[2] = {};
#pragma unroll
      for (int i = 0; i < SIDE; ++i) a_tail[i % 2] += i < slices ? s.products[index][i][at] : 0.f;
      const RowStep step = own[pass].finish(k, column_sums, a_tail[0] + a_tail[1],
                                            s.column[index][at], s.next_diagonal, out);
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

// The grid is batch × CLUSTER_SIZE.
//   source      in       [batch, size, size]: the trailing part of an n×n matrix
//   magnitudes  in       [batch], from max_abs.cu, if `source` is the whole and is to be scaled; or
//               null
//   scales      out      [batch], with `magnitudes`
//   trailing    out      [batch, remaining, remaining]: the lower triangle of what is left
//   overflow    scratch  [batch, STREAMED], or null
// The last four are outputs as in block_f32.cu, and start as zeros.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    sytrd_cluster_f32(const float* source, int size, const uint32_t* magnitudes, float* scales,
                      float* trailing, int remaining, StoredTile* overflow, int n, int padded,
                      float* reflectors, float* taus, float* diagonal, float* offdiagonal) {
  DYNAMIC_SHARED(memory);
  SharedStorage& s = *reinterpret_cast<SharedStorage*>(memory);
  const int side = (size + TILE - 1) / TILE, start = TILE * side - size,
            rank = blockIdx.x % CLUSTER_SIZE;
  const int64_t matrix = blockIdx.x / CLUSTER_SIZE;
  const float scale = magnitudes ? matrix_scale(magnitudes[matrix], n) : 1.f;
  if (magnitudes && threadIdx.x == 0 && rank == 0) scales[matrix] = scale;
  if constexpr (CLUSTER_SIZE > 1) {
    if (threadIdx.x == 0) {
      mbarrier_init(&s.vectors_arrived, 1);
      mbarrier_init(&s.products_arrived, 1);
      mbarrier_init_fence();
    }
    cluster_sync();
  }
  Reduction reduction{s,
                      {s.tiles, overflow + matrix * STREAMED, side, CLUSTER_SIZE, rank},
                      start,
                      {reflectors, taus, diagonal, offdiagonal, padded, matrix, n - TILE * side}};
  reduction.load({source + matrix * size * size, size, start, scale});
  reduction.reduce(TILE * side - remaining);
  reduction.tiles.store_trailing(trailing + matrix * remaining * remaining, remaining);
  if constexpr (CLUSTER_SIZE > 1) cluster_sync();
}
