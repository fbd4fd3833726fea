// Unblocked Householder tridiagonalisation in fp32, for matrices that no cluster can hold.
//
// A team of blocks takes a matrix, which lies at the end of a frame of whole tiles. The tiles of
// the lower triangle are dealt out to the team's warps. A warp keeps its first in registers, the
// next ones stay in shared memory, and only what is left lives in global memory. Each slice of 64
// rows has one block for an owner. A column takes two exchanges: the tiles mail their parts of the
// product to the owners, which mail back v, w and the next column. Sums have a fixed order, so
// results repeat to the bit. The kernel stops `remaining` columns early, for exact.cu to go on.
#include "householder.cuh"
#include "scale.cuh"
#include "tiled_products.cuh"
#include "warp.cuh"

#ifndef LETTERS
#define LETTERS 4  // of products for each thread: the slices, over 16
#endif
#ifndef SHARED_TILES
#define SHARED_TILES 13
#endif

constexpr int THREADS = 256, WARPS = THREADS / 32;

struct Storage {
  Four tiles[SHARED_TILES][QUADS][32];
  Desk desks[WARPS];
  Totals own[WARPS], all[WARPS];
  alignas(16) float a_rest[WARPS][TILE];
};

DEVICE Totals sum_over_warp(Totals totals) {
  return {warp_sum(totals.rest_a_rest), warp_sum(totals.rest_square), warp_sum(totals.a_rest_lead),
          warp_sum(totals.head)};
}

DEVICE Totals sum_of_warps(const Totals (&parts)[WARPS]) {
  Totals sum = parts[0];
#pragma unroll
  for (int i = 1; i < WARPS; ++i)
    sum = {sum.rest_a_rest + parts[i].rest_a_rest, sum.rest_square + parts[i].rest_square,
           sum.a_rest_lead + parts[i].a_rest_lead, sum.head + parts[i].head};
  return sum;
}

struct Reduction {
  Storage& s;
  Four* const overflow;  // the team's tiles in global memory
  float* const boxes;
  const int side, team, start, padded;
  float *const reflectors, *const taus, *const diagonal,
                                            *const offdiagonal;  // at the frame's origin
  const int rank = blockIdx.x, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int slice = side - team + rank, row = TILE * slice + threadIdx.x;  // as an owner
  Four held[QUADS];
  float rest = 0.f, head = 0.f;

  DEVICE Mail mail_of(int k) const { return {boxes, side, team, k - start}; }
  DEVICE int tile_in(int slot) const { return slot * team + rank; }

  DEVICE Four* quads_in(int slot) const {
    const int beyond = slot - WARPS - SHARED_TILES;
    return lane + (beyond < 0 ? s.tiles[slot - WARPS][0] : overflow + tile_in(beyond) * QUADS * 32);
  }

  // Calls visit(place, quad, four) on this lane's part of every tile in the last `slices`.
  template <typename Visit>
  DEVICE void for_each_quad(int slices, Visit visit) {
    const int live = slices * (slices + 1) / 2;
    if (tile_in(warp) >= live) return;
#pragma unroll
    for (int quad = 0; quad < QUADS; ++quad) visit(Place(tile_in(warp), side), quad, held[quad]);
    for (int slot = warp + WARPS; tile_in(slot) < live; slot += WARPS)
#pragma unroll 8
      for (int quad = 0; quad < QUADS; ++quad)
        visit(Place(tile_in(slot), side), quad, quads_in(slot)[32 * quad]);
  }

  DEVICE void share_row(int k, const RowStep& step) {
    const Mail mail = mail_of(k);
    rest = row > k + 1 ? step.next : 0.f;
    head = row == k + 1 ? step.next : 0.f;
    float* const box = mail.vectors + 3 * TILE * slice + threadIdx.x;
    mail.send(box + V * TILE, step.v);
    mail.send(box + W * TILE, step.w);
    mail.send(box + REST * TILE, rest);
    if (row == k) diagonal[k] = step.next;
  }

  DEVICE void load(const float* __restrict__ source, float scale) {
    const auto element = [&](int r, int c) {
      const int low = min(r, c) - start, high = max(r, c) - start;
      return low >= 0 ? source[high * (TILE * side - start) + low] * scale : 0.f;
    };
    if (slice >= 0 && threadIdx.x < TILE) share_row(start, {0.f, 0.f, element(row, start)});
    for_each_quad(side, [&](Place place, int quad, Four& four) {
      const int r = place.row(quad), c = place.column(quad);
      four = {element(r, c), element(r + 1, c), element(r + 2, c), element(r + 3, c)};
    });
  }

  // Applies the update of column k − 1, and multiplies by the rest of column k.
  DEVICE void multiply(int k) {
    const Mail mail = mail_of(k);
    const int lead = k + 1, slices = side - lead / TILE, live = slices * (slices + 1) / 2;
    Desk& desk = s.desks[warp];
    Totals totals = {0.f, rest * rest, 0.f, head};
    head = 0.f;
    Delivery delivery;
    Place coming(tile_in(warp), side);
    if (tile_in(warp) < live) delivery.request(mail, coming);
#pragma unroll 1
    for (int slot = warp; tile_in(slot) < live; slot += WARPS) {
      const Place place = coming;
      coming = Place(tile_in(slot + WARPS), side);
      delivery.receive(mail, place, desk);
      if (tile_in(slot + WARPS) < live) delivery.request(mail, coming);
      const int pick = lead - TILE * place.column_slice;
      const Products products = slot < WARPS ? update_and_multiply<1>(held, desk, pick)
                                             : update_and_multiply<32>(quads_in(slot), desk, pick);
      send_products(mail, place, side, lead, desk, products, totals);
    }
    totals = sum_over_warp(totals);
    if (lane == 0) s.own[warp] = totals;
    __syncthreads();
    if (threadIdx.x != THREADS - 1) return;
    totals = sum_of_warps(s.own);
    mail.send(mail.totals + 4 * rank, totals.rest_a_rest, totals.rest_square);
    mail.send(mail.totals + 4 * rank + 2, totals.a_rest_lead, totals.head);
  }

  // Sums what was mailed to this block's slice, as far as a warp can. Returns column k + 1 in this
  // thread's row, and in row k + 1.
  DEVICE float2 collect(int k) {
    const Mail mail = mail_of(k);
    const int first = (k + 1) / TILE + threadIdx.x / 16;
    const float* const box = mail.products + (slice * side + first) * TILE + threadIdx.x % 16 * 4;
    float4 parts[LETTERS], totals = mail.blank(threadIdx.x < team);
    float column = mail.blank(threadIdx.x < TILE).x, corner = column;
#pragma unroll
    for (int i = 0; i < LETTERS; ++i) parts[i] = mail.blank(first + 16 * i < side);
    for (bool waiting = true; waiting;) {
      waiting = mail.ask_again(totals, mail.totals + 4 * threadIdx.x);
      waiting |= mail.ask_again(column, mail.column + row);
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
    const Totals sum = sum_over_warp({totals.x, totals.y, totals.z, totals.w});
    if (lane == 0) s.all[warp] = sum;
    return make_float2(column, corner);
  }

  DEVICE void finish_column(int k, float2 next) {
    const Totals totals = sum_of_warps(s.all);
    float a_rest = 0.f;
#pragma unroll
    for (int i = 0; i < WARPS; ++i) a_rest += s.a_rest[i][threadIdx.x];
    const Reflector h = make_reflector<false>(totals.head, totals.rest_square);
    const RankTwo two = make_rank_two(h, totals.rest_a_rest, totals.a_rest_lead, next.y);
    const RowStep step =
        step_row(h, two, row - (k + 1), h.scale * rest, h.scale * a_rest + h.lead * next.x, next.x);
    share_row(k + 1, step);
    if (row > k) reflectors[k * padded + row] = step.v;
    if (row == k + 1) taus[k] = h.tau, offdiagonal[k] = h.offdiagonal;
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

  DEVICE void hand_over(float* remainder, int remaining) {
    const int gone = TILE * side - remaining;
    for_each_quad(remaining / TILE, [&](Place place, int quad, const Four& four) {
      float* const to =
          remainder + (place.row(quad) - gone) * remaining + place.column(quad) - gone;
#pragma unroll
      for (int r = 0; r < 4; ++r) to[r * remaining] = four.at[r];
    });
  }
};

// The grid is (team, matrices), and all resident. A team has a block for each slice or more, and no
// more than the remainder has tiles. The results are `padded` long and start as zeros.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    tiled(const float* __restrict__ a, const uint32_t* magnitudes, float* scales, float* remainder,
          float* reflectors, float* taus, float* diagonal, float* offdiagonal, int n, int padded,
          int remaining, Four* overflow, int overflow_tiles, float* boxes, int box_floats) {
  DYNAMIC_SHARED(memory);
  const int side = (n + TILE - 1) / TILE, start = TILE * side - n;
  const int64_t matrix = blockIdx.y, origin = matrix * padded - start;
  const float scale = matrix_scale(magnitudes[matrix], n);
  if (threadIdx.x == 0 && blockIdx.x == 0) scales[matrix] = scale;
  Reduction reduction{*reinterpret_cast<Storage*>(memory),
                      overflow + matrix * overflow_tiles * QUADS * 32,
                      boxes + matrix * box_floats,
                      side,
                      static_cast<int>(gridDim.x),
                      start,
                      padded,
                      reflectors + origin * padded - start,
                      taus + origin,
                      diagonal + origin,
                      offdiagonal + origin};
  reduction.load(a + matrix * n * n, scale);
  reduction.reduce(TILE * side - remaining);
  reduction.hand_over(remainder + matrix * remaining * remaining, remaining);
}
