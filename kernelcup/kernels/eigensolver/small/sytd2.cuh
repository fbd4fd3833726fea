// Householder reduction to a tridiagonal T = HᵀAH, with both matrices in registers.
//
// Thread i holds row i of A, and thread N + i row i of H, which starts as the identity. A reflector
// acts on the columns of both alike, so all 2N threads run the same code. Each step shifts the rows
// left by one place: register indices stay constant, and the loop stays small enough for the
// instruction cache. A step has two exchanges through shared memory. Every thread then forms the
// dot products for itself, which is quicker than five dependent shuffles.
#pragma once
#include "approximate.cuh"
#include "async.cuh"
#include "tile.cuh"

enum NamedBarrier { COLUMN_EXCHANGE = 1 };

struct __align__(16) Tridiagonal {
  float d[N];
  float e[N + 4];  // e[k] joins k − 1 and k; e[0] and e[n] are zero
};

template <int COUNT, int FIRST = 0>
DEVICE float dot(const float* x, const float* y) {
  float sum[4] = {};
#pragma unroll
  for (int j = FIRST; j < COUNT; ++j) sum[j % 4] = fmaf(x[j], y[j], sum[j % 4]);
  return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

struct Reduction {
  // Under this, a column's squares may have underflowed; it is negligible anyway.
  static constexpr float LEAST_SQUARE = 1e-30f;

  Tridiagonal& t;
  Tile& h_transposed;
  int n, k;
  float head;     // this row's entry in column k
  float tail[N];  // and those to its right

  // Column k is final.
  DEVICE void retire() {
    if (threadIdx.x >= N) h_transposed[k][threadIdx.x - N] = head;
    if (threadIdx.x == k) t.d[k] = head;
  }

  // Runs the steps that need more than WIDTH − N/4 columns, then hands over to a narrower loop.
  template <int WIDTH>
  DEVICE void run(float* column, float* product) {
#pragma unroll 1
    for (; n - 1 - k > WIDTH - N / 4; ++k) {
      const bool of_a = threadIdx.x < N, active = of_a && threadIdx.x > k;
      const int place = (threadIdx.x - k - 1) % N;
      if (of_a) column[place] = active ? head : 0;
      barrier_sync(COLUMN_EXCHANGE, THREADS);
      float v[WIDTH], p[WIDTH];
      load_floats<WIDTH>(v, column);
      retire();

      const float square = dot<WIDTH>(v, v), partial = dot<WIDTH, 1>(tail, v);
      const float length = copysignf(approx_sqrt(square), v[0]);
      v[0] += length;
      const float tau = square > LEAST_SQUARE ? approx_rcp(length * v[0]) : 0;
      const float own_p = tau * fmaf(tail[0], v[0], partial);
      if (of_a) product[place] = active ? own_p : 0;
      barrier_sync(COLUMN_EXCHANGE, THREADS);
      load_floats<WIDTH>(p, product);
      if (threadIdx.x == 0) t.e[k + 1] = -length;

      // A −= v·pᵀ + (p − τ(pᵀv)v)·vᵀ, and H −= (τHv)·vᵀ.
      const float own_v = active ? (place == 0 ? v[0] : head) : 0;
      const float own_w = fmaf(-tau * own_v, dot<WIDTH>(p, v), own_p);
      head = fmaf(-own_w, v[0], fmaf(-own_v, p[0], tail[0]));
#pragma unroll
      for (int j = 1; j < WIDTH; ++j) tail[j - 1] = fmaf(-own_w, v[j], fmaf(-own_v, p[j], tail[j]));
      tail[WIDTH - 1] = 0;
    }
    if constexpr (WIDTH > N / 4) run<WIDTH - N / 4>(column, product);
  }
};

// The other threads only join the reduction's barriers. That costs nothing, and racecheck reports
// false hazards after barriers that part of a block skipped.
DEVICE void join_barriers(int n) {
  for (int k = 2; k < 2 * n; ++k) barrier_sync(COLUMN_EXCHANGE, THREADS);
}

// For the first 2N threads. `h_transposed` starts as the identity, and `t` as zero.
DEVICE void reduce(const Tile& a, int n, Tridiagonal& t, Tile& h_transposed) {
  __shared__ __align__(16) float column[N], product[N];
  Reduction reduction{t, h_transposed, n, 0};
  float row[N];
  load_floats<N>(row, threadIdx.x < N ? a[threadIdx.x] : h_transposed[threadIdx.x - N]);
  reduction.head = row[0];
#pragma unroll
  for (int j = 1; j < N; ++j) reduction.tail[j - 1] = row[j];
  reduction.run<N>(column, product);
  reduction.retire();
}
