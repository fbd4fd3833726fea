// Householder reduction to a tridiagonal T = HᵀAH, with the matrix in registers.
//
// Thread i holds row i of A. Each step shifts the rows left by one place: register indices stay
// constant, and the loop stays small enough for the instruction cache. A step has two exchanges
// through shared memory, which up to N = 32 stay within a warp. Every thread then forms the dot
// products for itself, which is quicker than five dependent shuffles.
#pragma once
#include "../small/tile.cuh"
#include "approximate.cuh"
#include "async.cuh"
#include "hints.cuh"

constexpr int TEAM = N < 32 ? 32 : N;  // the threads for A, and those for H
enum NamedBarrier { COLUMN_EXCHANGE = 1, FIRST_HANDOVER };

struct __align__(16) Tridiagonal {
  float d[N];
  float e[N + 4];  // e[k] joins k − 1 and k; e[0] and e[n] are zero
  float taus[N];
  float scratch[N];
};

template <int COUNT, int FIRST = 0>
DEVICE float dot(const float* x, const float* y) {
  constexpr int CHAINS = COUNT - FIRST < 4 ? 1 : 4;
  float sum[CHAINS];
#pragma unroll
  for (int j = FIRST; j < COUNT; ++j)
    sum[j % CHAINS] = j < FIRST + CHAINS ? x[j] * y[j] : fmaf(x[j], y[j], sum[j % CHAINS]);
  if constexpr (CHAINS == 4) sum[0] = (sum[0] + sum[1]) + (sum[2] + sum[3]);
  return sum[0];
}

// A stage has the steps whose reflectors are longer than the next stage's. The last is one step, so
// that H is soon done after it. More copies of the loop would overflow the instruction cache.
DEVICE constexpr int next_length(int length) {
  constexpr int NARROWING = N == 64 ? 16 : 4;
  return length > NARROWING ? length - NARROWING : length / 2;
}

struct Reduction {
  // Under this a column is negligible, and τ² might overflow.
  static constexpr float LEAST_SQUARE = 1e-20f;

  Tridiagonal& t;
  float* column;  // row k of the tile that keeps the columns
  const int row = threadIdx.x % N;
  int place = row - 1;  // this row's, below the diagonal in column k
  float head;           // this row's entry in column k
  float tail[N];        // and those to its right
  float v[N];           // column k below the diagonal

  // Finished rows wrap round to the end.
  DEVICE void exchange(float* buffer, float value) const {
    buffer[place & (N - 1)] = value;
    if constexpr (N <= 32)
      __syncwarp();
    else
      barrier_sync(COLUMN_EXCHANGE, TEAM);
  }

  template <bool HANDS_OVER, int WIDTH = N, int STAGE = 0>
  DEVICE void run(int n) {
#pragma unroll 1
    for (int length = min(n - 1, WIDTH); length > next_length(WIDTH); --length) {
      const float square = dot<WIDTH>(v, v), partial = dot<WIDTH, 1>(tail, v);
      const float beta = copysignf(approx_sqrt(square), -v[0]);
      v[0] -= beta;
      const float own_p = fmaf(tail[0], v[0], partial);
      exchange(t.scratch, own_p);
      float p[WIDTH + WIDTH % 4];
      load_floats<WIDTH>(p, t.scratch);

      const float inverse = approx_rcp(-beta * v[0]), tau = square > LEAST_SQUARE ? inverse : 0;
      const float own_u = tau * (place == 0 ? v[0] : place > 0 ? head : 0);
      if (place == -1) t.d[row] = head, t.e[row + 1] = beta, t.taus[row] = tau;

      // With p = Av: A −= τv·pᵀ + (τp − τ²(pᵀv)v)·vᵀ. The next column goes ahead of the rest.
      const float own_w = fmaf(-tau * own_u, dot<WIDTH>(p, v), tau * own_p);
      head = fmaf(-own_w, v[0], fmaf(-own_u, p[0], tail[0]));
      --place, column += PITCH;
      exchange(column, place >= 0 ? head : 0);
#pragma unroll
      for (int j = 1; j < WIDTH; ++j) tail[j - 1] = fmaf(-own_u, p[j], fmaf(-own_w, v[j], tail[j]));
      load_floats<WIDTH>(v, column);
    }
    if (HANDS_OVER) barrier_arrive(FIRST_HANDOVER + STAGE, 2 * TEAM);
    if constexpr (WIDTH > 2) run<HANDS_OVER, next_length(WIDTH), STAGE + 1>(n);
  }
};

// For the first TEAM threads, and n ≥ 2. `t` starts as zero. Row k of `columns` gets column k from
// below the diagonal on, as it was before its own step. `form_basis` must run if it HANDS_OVER.
template <bool HANDS_OVER>
DEVICE void reduce(const Tile& a, float scale, int n, Tridiagonal& t, Tile& columns) {
  Reduction r{t, columns[0]};
  float entries[N];
  load_floats<N>(entries, a[r.row]);
  r.head = entries[0] * scale;
  r.exchange(r.column, r.row ? r.head : 0);
  load_floats<N>(r.v, r.column);
#pragma unroll
  for (int j = 0; j < N; ++j) r.tail[j] = j + 1 < N ? entries[j + 1] * scale : 0;
  r.template run<HANDS_OVER>(n);
  if (r.row == n - 2) t.d[n - 2] = r.head;
  if (r.row == n - 1) t.e[n - 1] = r.head, t.d[n - 1] = r.tail[0];
}
