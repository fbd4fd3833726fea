// Unblocked Householder tridiagonalisation in fp32, for matrices that no cluster can hold.
//
// A team of blocks shares the tiles of a matrix (tiled_matrix.cuh), and each slice of 64 rows has
// one of them for an owner. A column takes two exchanges through global memory: the tiles mail
// their parts of the product to the owners, which mail back v, w and the next column. Sums have a
// fixed order, so results repeat to the bit. The kernel stops `remaining` columns early.
#include "scale.cuh"
#include "tiled_mail.cuh"
#include "tiled_rows.cuh"

#ifndef LETTERS
#define LETTERS 4  // of products for each thread: the slices, over 16
#endif
#ifndef IN_SHARED
#define IN_SHARED 13
#endif

struct Storage {
  StoredTile tiles[IN_SHARED];
  Vectors vectors[WARPS][2];  // of a warp's tile: its rows', and its columns'
  float picked[WARPS][TILE], a_rest[WARPS][TILE];
  Totals own[WARPS], all[WARPS];
};

DEVICE Totals sum_of_warps(const Totals (&parts)[WARPS]) {
  return ((parts[0] + parts[1]) + (parts[2] + parts[3])) +
         ((parts[4] + parts[5]) + (parts[6] + parts[7]));
}

struct Reduction {
  Storage& s;
  WarpTiles<IN_SHARED, true> tiles;
  float* const boxes;
  const int start;
  const Results out;
  const int side = tiles.side, warp = tiles.warp, lane = threadIdx.x % 32;
  const int slice = side - tiles.team + tiles.rank;  // that this block owns, unless negative
  OwnRow own{TILE * slice + int(threadIdx.x)};

  DEVICE Mail mail_of(int k) const { return {boxes, side, tiles.team, k - start}; }

  DEVICE void send_row(int k, float v, float w) const {
    const Mail mail = mail_of(k);
    float* const box = mail.vectors + 3 * TILE * slice + threadIdx.x;
    mail.send(box + V * TILE, v);
    mail.send(box + W * TILE, w);
    mail.send(box + REST * TILE, own.rest);
  }

  DEVICE void load(const Source& source) {
    if (slice >= 0 && threadIdx.x < TILE) {
      own.take(start, source.at(own.row, start), out);
      send_row(start, 0.f, 0.f);
    }
    tiles.load(source);
  }

  DEVICE void send_products(int k, Place place, const Products& products, Totals& totals) const {
    const Mail mail = mail_of(k);
    const auto send = [&](int to, int other, int at, float2 sums, const Vectors& vectors) {
      mail.send(mail.products + (to * side + other) * TILE + at, sums);
      totals.count(sums, vectors[REST] + at, TILE * to + at, k);
    };
    const auto [row, column] = place;
    send(row, column, Products::first_across(), products.across, s.vectors[warp][0]);
    if (row != column) send(column, row, Products::first_down(), products.down, s.vectors[warp][1]);
    if (column != (k + 1) / TILE) return;
    __syncwarp();
    mail.send(mail.column + TILE * row + 2 * lane, reinterpret_cast<float2*>(s.picked[warp])[lane]);
  }

  // Applies the update of column k − 1, and multiplies by the rest of column k.
  DEVICE void multiply(int k) {
    const Mail mail = mail_of(k);
    const int live = tiles_of(side - (k + 1) / TILE);
    Totals totals = own.hand_in();
    Delivery delivery;
    Place coming = tiles.place_of(warp);
    if (tiles.tile_in(warp) < live) delivery.request(mail, coming);
#pragma unroll 1
    for (int slot = warp; tiles.tile_in(slot) < live; slot += WARPS) {
      const Place place = coming;
      coming = tiles.place_of(slot + WARPS);
      delivery.receive(mail, place, s.vectors[warp]);
      if (tiles.tile_in(slot + WARPS) < live) delivery.request(mail, coming);
      const int pick = k + 1 - TILE * place.column_slice;
      const auto& [rows, columns] = s.vectors[warp];
      send_products(k, place, tiles.pass(slot, rows, columns, pick, s.picked[warp]), totals);
    }
    totals = totals.over_lanes();
    if (lane == 0) s.own[warp] = totals;
    __syncthreads();
    if (threadIdx.x != THREADS - 1) return;
    totals = sum_of_warps(s.own);
    float* const box = mail.totals + 4 * tiles.rank;
    mail.send(box, make_float2(totals.rest_a_rest, totals.rest_square));
    mail.send(box + 2, make_float2(totals.a_rest_lead, totals.head));
  }

  // Sums what was mailed to this block's slice, as far as a warp can. Returns column k + 1 in this
  // thread's row, and in row k + 1.
  DEVICE float2 collect(int k) {
    const Mail mail = mail_of(k);
    const int first = (k + 1) / TILE + threadIdx.x / 16;
    const float* const box = mail.products + (slice * side + first) * TILE + threadIdx.x % 16 * 4;
    float4 parts[LETTERS], totals = mail.blank(threadIdx.x < tiles.team);
    float column = mail.blank(threadIdx.x < TILE).x, corner = column;
#pragma unroll
    for (int i = 0; i < LETTERS; ++i) parts[i] = mail.blank(first + 16 * i < side);
    for (bool waiting = true; waiting;) {
      waiting = mail.ask_again(totals, mail.totals + 4 * threadIdx.x);
      waiting |= mail.ask_again(column, mail.column + own.row);
      waiting |= mail.ask_again(corner, mail.column + k + 1);
#pragma unroll
      for (int i = 0; i < LETTERS; ++i) waiting |= mail.ask_again(parts[i], box + 16 * i * TILE);
    }
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < LETTERS; ++i)
      sums[0] += parts[i].x, sums[1] += parts[i].y, sums[2] += parts[i].z, sums[3] += parts[i].w;
    fold_lanes<16, 4>(sums);
    *reinterpret_cast<float2*>(s.a_rest[warp] + lane % 16 * 4 + lane / 16 * 2) =
        make_float2(sums[0], sums[1]);
    const Totals sum = Totals{totals.x, totals.y, totals.z, totals.w}.over_lanes();
    if (lane == 0) s.all[warp] = sum;
    return make_float2(column, corner);
  }

  DEVICE void finish_column(int k, float2 next) {
    float a_rest = 0.f;
#pragma unroll
    for (int i = 0; i < WARPS; ++i) a_rest += s.a_rest[i][threadIdx.x];
    const RowStep step = own.finish(k, sum_of_warps(s.all), a_rest, next.x, next.y, out);
    send_row(k + 1, step.v, step.w);
  }

  // The pass for column `end` is there for its update. Nobody reads what it mails.
  DEVICE void reduce(int end) {
#pragma unroll 1
    for (int k = start;; ++k) {
      multiply(k);
      if (k == end) return;
      const bool owns_rows = slice >= (k + 1) / TILE;
      const float2 next = owns_rows ? collect(k) : float2{};
      __syncthreads();
      if (owns_rows && threadIdx.x < TILE) finish_column(k, next);
    }
  }
};

// The grid is (team, matrices), and all resident. A team has a block for each slice or more, and no
// more than the remainder has tiles.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    tiled_grid(const float* a, const uint32_t* magnitudes, float* scales, float* remainder,
               float* reflectors, float* taus, float* diagonal, float* offdiagonal, int n,
               int padded, int remaining, StoredTile* overflow, int overflow_tiles, float* boxes,
               int box_floats) {
  DYNAMIC_SHARED(memory);
  Storage& s = *reinterpret_cast<Storage*>(memory);
  const int side = (n + TILE - 1) / TILE, start = TILE * side - n;
  const int64_t matrix = blockIdx.y;
  const float scale = matrix_scale(magnitudes[matrix], n);
  if (threadIdx.x == 0 && blockIdx.x == 0) scales[matrix] = scale;
  Reduction reduction{
      s,
      {s.tiles, overflow + matrix * overflow_tiles, side, int(gridDim.x), int(blockIdx.x)},
      boxes + matrix * box_floats,
      start,
      {reflectors, taus, diagonal, offdiagonal, padded, matrix, -start}};
  reduction.load({a + matrix * n * n, n, start, scale});
  reduction.reduce(TILE * side - remaining);
  reduction.tiles.hand_over(remainder + matrix * remaining * remaining, remaining);
}
