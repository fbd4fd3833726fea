// The product H of sytd2.cuh's reflectors. LAPACK: org2r. Its warps work a stage behind those of
// the reduction, which never wait for them.
#pragma once
#include "fragment.cuh"
#include "sytd2.cuh"

// Where H keeps its column k: the second half is reversed, as twisted.cuh leaves its vectors.
DEVICE constexpr int folded(int k) { return k < N / 2 ? k : N / 2 + N - 1 - k; }

// A thread's row of H, which shifts as the rows of A do.
struct Basis {
  const Tridiagonal& t;
  const Tile& columns;
  SplitRow& finished;  // its row of the result
  float tail[N];

  template <int WIDTH = N, int STAGE = 0>
  DEVICE void run(int n, bool works) {
    barrier_sync(FIRST_HANDOVER + STAGE, 2 * TEAM);
#pragma unroll 1
    for (int k = max(n - 1 - WIDTH, 0); works && n - 1 - k > next_length(WIDTH); ++k) {
      float v[WIDTH + WIDTH % 4];
      load_floats<WIDTH>(v, columns[k]);
      v[0] -= t.e[k + 1];
      const float along = -t.taus[k] * dot<WIDTH>(tail, v);
      finished.set(folded(k + 1), fmaf(along, v[0], tail[0]));
#pragma unroll
      for (int j = 1; j < WIDTH; ++j) tail[j - 1] = fmaf(along, v[j], tail[j]);
    }
    if constexpr (WIDTH > 2) run<next_length(WIDTH), STAGE + 1>(n, works);
  }
};

// For the next TEAM threads, which work if H is `wanted`. `h` starts as zero, and gets SplitRows
// with their columns `folded`.
DEVICE void form_basis(const Tile& columns, const Tridiagonal& t, int n, bool wanted, Tile& h) {
  const int row = threadIdx.x % N;
  Basis basis{t, columns, split_row(h, row)};
  basis.finished.set(folded(row), 1);
#pragma unroll
  for (int j = 0; j < N; ++j) basis.tail[j] = j + 1 == row && row < n;
  basis.run(n, wanted);
  basis.finished.set(folded(n - 1), basis.tail[0]);
}
