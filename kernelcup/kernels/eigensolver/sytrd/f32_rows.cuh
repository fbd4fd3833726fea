// What cluster_f32.cu and grid_f32.cu do between two symvs: each row has one thread for an
// owner, which turns its product into v, w and the next column.
#pragma once
#include "f32_frame.cuh"
#include "householder.cuh"
#include "warp.cuh"

// The sums over all rows that column k needs.
struct alignas(16) ColumnSums {
  float tail_a_tail, tail_square;
  float a_tail_lead, alpha;  // row k + 1 of A·tail, and of the column

  DEVICE ColumnSums operator+(const ColumnSums& other) const {
    return {tail_a_tail + other.tail_a_tail, tail_square + other.tail_square,
            a_tail_lead + other.a_tail_lead, alpha + other.alpha};
  }

  template <int WIDTH = 32>
  DEVICE ColumnSums over_lanes() const {
    return {warp_sum<WIDTH>(tail_a_tail), warp_sum<WIDTH>(tail_square),
            warp_sum<WIDTH>(a_tail_lead), warp_sum<WIDTH>(alpha)};
  }

  // `products` are a part of A·tail in `row`, which is even, and in the next.
  DEVICE void count(float2 products, const float* tail, int row, int k) {
    tail_a_tail += products.x * tail[0] + products.y * tail[1];
    if (row == (k + 1 & ~1)) a_tail_lead += k % 2 ? products.x : products.y;
  }
};

struct RowOwner {
  int row;
  float tail = 0.f, alpha = 0.f;

  // Takes this row's element of column k.
  DEVICE void take(int k, float element, const Outputs& out) {
    tail = row > k + 1 ? element : 0.f;
    alpha = row == k + 1 ? element : 0.f;
    if (row == k) out.diagonal[k] = element;
  }

  // Its part of the ColumnSums. Dead rows are not visited again, so alpha is cleared once it is
  // counted.
  DEVICE ColumnSums contribution() {
    const ColumnSums own = {0.f, tail * tail, 0.f, alpha};
    alpha = 0.f;
    return own;
  }

  // `column` and `next_diagonal` are column k + 1, in this row and in row k + 1.
  DEVICE RowStep finish(int k, const ColumnSums& column_sums, float a_tail, float column,
                        float next_diagonal, const Outputs& out) {
    const Reflector h = make_reflector<false>(column_sums.alpha, column_sums.tail_square);
    const Rank2Update update =
        make_rank2_update(h, column_sums.tail_a_tail, column_sums.a_tail_lead, next_diagonal);
    const RowStep step = step_row(h, update, row - (k + 1), h.scale * tail,
                                  h.scale * a_tail + h.lead * column, column);
    take(k + 1, step.next, out);
    if (row > k) out.reflectors[k * out.padded + row] = step.v;
    if (row == k + 1) out.taus[k] = h.tau, out.offdiagonal[k] = h.offdiagonal;
    return step;
  }
};
