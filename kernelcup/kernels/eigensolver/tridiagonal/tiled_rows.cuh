// What the tiled kernels do between two passes: each row of the vectors has one thread for an
// owner, which turns its product into v, w and the next column.
#pragma once
#include "frame.cuh"
#include "householder.cuh"
#include "warp.cuh"

// The sums over all rows that column k needs.
struct alignas(16) Totals {
  float rest_a_rest, rest_square;
  float a_rest_lead, head;  // row k + 1 of A·rest, and of the column

  DEVICE Totals operator+(const Totals& other) const {
    return {rest_a_rest + other.rest_a_rest, rest_square + other.rest_square,
            a_rest_lead + other.a_rest_lead, head + other.head};
  }

  template <int WIDTH = 32>
  DEVICE Totals over_lanes() const {
    return {warp_sum<WIDTH>(rest_a_rest), warp_sum<WIDTH>(rest_square),
            warp_sum<WIDTH>(a_rest_lead), warp_sum<WIDTH>(head)};
  }

  // `products` are a part of A·rest in `row`, which is even, and in the next.
  DEVICE void count(float2 products, const float* rest, int row, int k) {
    rest_a_rest += products.x * rest[0] + products.y * rest[1];
    if (row == (k + 1 & ~1)) a_rest_lead += k % 2 ? products.x : products.y;
  }
};

struct OwnRow {
  int row;
  float rest = 0.f, head = 0.f;

  // Takes this row's element of column k.
  DEVICE void take(int k, float element, const Results& out) {
    rest = row > k + 1 ? element : 0.f;
    head = row == k + 1 ? element : 0.f;
    if (row == k) out.diagonal[k] = element;
  }

  // A row that has died is not told so, hence the head is handed in only once.
  DEVICE Totals hand_in() {
    const Totals own = {0.f, rest * rest, 0.f, head};
    head = 0.f;
    return own;
  }

  // `column` and `corner` are column k + 1, in this row and in row k + 1.
  DEVICE RowStep finish(int k, const Totals& totals, float a_rest, float column, float corner,
                        const Results& out) {
    const Reflector h = make_reflector<false>(totals.head, totals.rest_square);
    const RankTwo two = make_rank_two(h, totals.rest_a_rest, totals.a_rest_lead, corner);
    const RowStep step =
        step_row(h, two, row - (k + 1), h.scale * rest, h.scale * a_rest + h.lead * column, column);
    take(k + 1, step.next, out);
    if (row > k) out.reflectors[k * out.padded + row] = step.v;
    if (row == k + 1) out.taus[k] = h.tau, out.offdiagonal[k] = h.offdiagonal;
    return step;
  }
};
