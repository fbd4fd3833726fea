// Unblocked Householder tridiagonalisation in fp32, for matrices that no cluster can hold. LAPACK:
// sytd2, stopped `remaining` columns early.
//
// Up to all the SMs share the tiles of a matrix (f32_tiles.cuh), and each slice of 64 rows has one
// CTA for an owner. A column takes two exchanges through global memory: the tiles' warps send their
// parts of the symv to the owners, which send back v, w and the next column. Sums have a fixed
// order, so results repeat to the bit.
#include "scale.cuh"
#include "grid_f32_exchange.cuh"
#include "f32_rows.cuh"

#ifndef PACKETS
#define PACKETS 4  // of products for each thread: the slices, over 16
#endif
#ifndef OWNED
#define OWNED 1  // the most slices that a CTA owns
#endif
#ifndef IN_SHARED
#define IN_SHARED 13
#endif

struct SharedStorage {
  StoredTile tiles[IN_SHARED];
  Vectors vectors[WARPS][2];  // of a warp's tile: its rows', and its columns'
  float next_column[WARPS][TILE], a_tail[WARPS][TILE];
  ColumnSums own[WARPS], all[WARPS];
};

#ifdef SHARED_BYTES
static_assert(sizeof(SharedStorage) <= SHARED_BYTES, "the launcher gives too little shared memory");
#endif

DEVICE ColumnSums sum_of_warps(const ColumnSums (&parts)[WARPS]) {
  return ((parts[0] + parts[1]) + (parts[2] + parts[3])) +
         ((parts[4] + parts[5]) + (parts[6] + parts[7]));
}

struct Reduction {
  SharedStorage& s;
  WarpTiles<IN_SHARED, true> tiles;
  float* const buffers;
  const int start;
  const Outputs out;
  const int side = tiles.side, warp = tiles.warp, lane = threadIdx.x % 32;
  RowOwner owners[OWNED];

  // The slices that this CTA owns, unless negative.
  DEVICE int owned_slice(int i) const { return side - (i + 1) * tiles.ctas + tiles.rank; }
  DEVICE Exchange exchange_of(int k) const { return {buffers, side, tiles.ctas, k - start}; }

  DEVICE void send_row(int k, const RowOwner& own, float v, float w) const {
    const Exchange exchange = exchange_of(k);
    float* const slot = exchange.vectors + 3 * (own.row - int(threadIdx.x)) + threadIdx.x;
    exchange.send(slot + V * TILE, v);
    exchange.send(slot + W * TILE, w);
    exchange.send(slot + TAIL * TILE, own.tail);
  }

  DEVICE void load(const Source& source) {
#pragma unroll
    for (int i = 0; i < OWNED; ++i) {
      RowOwner& own = owners[i];
      own.row = TILE * owned_slice(i) + threadIdx.x;
      if (owned_slice(i) < 0 || threadIdx.x >= TILE) continue;
      own.take(start, source.at(own.row, start), out);
      send_row(start, own, 0.f, 0.f);
    }
    tiles.load(source);
  }

  DEVICE void send_products(int k, TileCoord coord, const Products& products,
                            ColumnSums& column_sums) const {
    const Exchange exchange = exchange_of(k);
    const auto send = [&](int to, int other, int at, float2 sums, const Vectors& vectors) {
      exchange.send(exchange.products + (to * side + other) * TILE + at, sums);
      column_sums.count(sums, vectors[TAIL] + at, TILE * to + at, k);
    };
    const auto [row, column] = coord;
    send(row, column, Products::first_across(), products.across, s.vectors[warp][0]);
    if (row != column) send(column, row, Products::first_down(), products.down, s.vectors[warp][1]);
    if (column != (k + 1) / TILE) return;
    __syncwarp();
    exchange.send(exchange.column + TILE * row + 2 * lane,
                  reinterpret_cast<float2*>(s.next_column[warp])[lane]);
  }

  // Applies the update of column k − 1, and multiplies by the tail of column k.
  DEVICE void multiply(int k) {
    const Exchange exchange = exchange_of(k);
    const int live = tiles_of(side - (k + 1) / TILE);
    ColumnSums column_sums = owners[0].contribution();
#pragma unroll
    for (int i = 1; i < OWNED; ++i) column_sums = column_sums + owners[i].contribution();
    VectorFetch fetch;
    TileCoord upcoming = tiles.coord_of(warp);
    if (tiles.tile_in(warp) < live) fetch.request(exchange, upcoming);
#pragma unroll 1
    for (int slot = warp; tiles.tile_in(slot) < live; slot += WARPS) {
      const TileCoord coord = upcoming;
      upcoming = tiles.coord_of(slot + WARPS);
      fetch.receive(exchange, coord, s.vectors[warp]);
      if (tiles.tile_in(slot + WARPS) < live) fetch.request(exchange, upcoming);
      const int next_index = k + 1 - TILE * coord.column_slice;
      const auto& [rows, columns] = s.vectors[warp];
      send_products(k, coord, tiles.pass(slot, rows, columns, next_index, s.next_column[warp]),
                    column_sums);
    }
    column_sums = column_sums.over_lanes();
    if (lane == 0) s.own[warp] = column_sums;
    __syncthreads();
    if (threadIdx.x != THREADS - 1) return;
    column_sums = sum_of_warps(s.own);
    float* const slot = exchange.column_sums + 4 * tiles.rank;
    exchange.send(slot, make_float2(column_sums.tail_a_tail, column_sums.tail_square));
    exchange.send(slot + 2, make_float2(column_sums.a_tail_lead, column_sums.alpha));
  }

  // Sums what was sent to an owned slice, as far as a warp can. Returns column k + 1 in this
  // thread's row, and in row k + 1.
  DEVICE float2 collect(int k, int slice, int row) {
    const Exchange exchange = exchange_of(k);
    const int first = (k + 1) / TILE + threadIdx.x / 16;
    const float* const slot =
        exchange.products + (slice * side + first) * TILE + threadIdx.x % 16 * 4;
    float4 parts[PACKETS], column_sums = exchange.blank(threadIdx.x < tiles.ctas);
    float column = exchange.blank(threadIdx.x < TILE).x, next_diagonal = column;
#pragma unroll
    for (int i = 0; i < PACKETS; ++i) parts[i] = exchange.blank(first + 16 * i < side);
    for (bool waiting = true; waiting;) {
      waiting = exchange.poll(column_sums, exchange.column_sums + 4 * threadIdx.x);
      waiting |= exchange.poll(column, exchange.column + row);
      waiting |= exchange.poll(next_diagonal, exchange.column + k + 1);
#pragma unroll
      for (int i = 0; i < PACKETS; ++i) waiting |= exchange.poll(parts[i], slot + 16 * i * TILE);
    }
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < PACKETS; ++i)
      sums[0] += parts[i].x, sums[1] += parts[i].y, sums[2] += parts[i].z, sums[3] += parts[i].w;
    reduce_scatter<16, 4>(sums);
    *reinterpret_cast<float2*>(s.a_tail[warp] + lane % 16 * 4 + lane / 16 * 2) =
        make_float2(sums[0], sums[1]);
    const ColumnSums sum =
        ColumnSums{column_sums.x, column_sums.y, column_sums.z, column_sums.w}.over_lanes();
    if (lane == 0) s.all[warp] = sum;
    return make_float2(column, next_diagonal);
  }

  DEVICE void finish_column(int k, RowOwner& own, float2 next) {
    float a_tail = 0.f;
#pragma unroll
    for (int i = 0; i < WARPS; ++i) a_tail += s.a_tail[i][threadIdx.x];
    const RowStep step = own.finish(k, sum_of_warps(s.all), a_tail, next.x, next.y, out);
    send_row(k + 1, own, step.v, step.w);
  }

  // The pass for column `end` is there for its update. Nobody reads what it sends.
  DEVICE void reduce(int end) {
#pragma unroll 1
    for (int k = start;; ++k) {
      multiply(k);
      if (k == end) return;
#pragma unroll
      for (int i = 0; i < OWNED; ++i) {
        const bool is_live = owned_slice(i) >= (k + 1) / TILE;
        if (i > 0 && !is_live) break;
        if (i > 0) __syncthreads();  // The last slice's sums have been read.
        const float2 next = is_live ? collect(k, owned_slice(i), owners[i].row) : float2{};
        __syncthreads();
        if (is_live && threadIdx.x < TILE) finish_column(k, owners[i], next);
      }
    }
  }
};

// The grid is (CTAs for a matrix, batch), and cooperative. A matrix has at least a CTA for every
// OWNED slices, and at most one for each tile of `trailing`.
//   source      in       [batch, size, size]: the trailing part of an n×n matrix
//   magnitudes  in       [batch], from max_abs.cu, if `source` is the whole and is to be scaled; or
//               null
//   scales      out      [batch], with `magnitudes`: the power of two that it is multiplied by
//   trailing    out      [batch, remaining, remaining]: the lower triangle of what is left
//   reflectors  out      with the next three, as in block_f32.cu. They start as zeros.
//   overflow    scratch  [batch, overflow_tiles]: the tiles that don't fit on the chip
//   buffers     scratch  [batch, buffer_floats], zeroed: see grid_f32_exchange.cuh
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    sytrd_grid_f32(const float* source, const uint32_t* magnitudes, float* scales, float* trailing,
                   float* reflectors, float* taus, float* diagonal, float* offdiagonal, int size,
                   int n, int padded, int remaining, StoredTile* overflow, int overflow_tiles,
                   float* buffers, int buffer_floats) {
  DYNAMIC_SHARED(memory);
  SharedStorage& s = *reinterpret_cast<SharedStorage*>(memory);
  const int side = (size + TILE - 1) / TILE, start = TILE * side - size;
  const int64_t matrix = blockIdx.y;
  const float scale = magnitudes ? matrix_scale(magnitudes[matrix], n) : 1.f;
  if (magnitudes && threadIdx.x == 0 && blockIdx.x == 0) scales[matrix] = scale;
  Reduction reduction{
      s,
      {s.tiles, overflow + matrix * overflow_tiles, side, int(gridDim.x), int(blockIdx.x)},
      buffers + matrix * buffer_floats,
      start,
      {reflectors, taus, diagonal, offdiagonal, padded, matrix, n - TILE * side}};
  reduction.load({source + matrix * size * size, size, start, scale});
  reduction.reduce(TILE * side - remaining);
  reduction.tiles.store_trailing(trailing + matrix * remaining * remaining, remaining);
}
