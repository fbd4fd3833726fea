// Flags those of some matrices whose residual ‖AQ − QL‖₁ is too large, or with GATES = 2, also
// whose reconstruction's error ‖QLQᵀ − A‖₁ is. All operands go in as two fp16 halves.
//
// Few matrices come here, so latency counts. A CTA takes 32 columns of an error, and a warp 32
// rows.
#include "sketch.cuh"
#include "symmetric.cuh"

#ifndef GATES
#define GATES 2
#endif

constexpr int MAX_WARPS = 16;

// One matrix's. `vectors` has a vector in each of its `padded` rows.
struct Answer {
  const float *a, *values, *vectors;
  float scale;
  int n, padded;

  DEVICE float value(int k) const { return k < n ? values[k] * scale : 0.f; }
};

// sums[m][j][e] += (left·rightᵀ)[4g + 2m + e / 2][8t + 4(e % 2) + j]
DEVICE void add_product(float (&sums)[2][4][4], const Block& left, float scale,
                        const Block& right) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int half = i / 2, m = i % 2;
    const SplitRows x(left[half], m, scale);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const SplitRows y(right[half], j / 2, 1.f);
      mma_f16(sums[m][j], x.low, y.high[j % 2], y.high[2 + j % 2]);
      mma_f16(sums[m][j], x.high, y.low[j % 2], y.low[2 + j % 2]);
      mma_f16(sums[m][j], x.high, y.high[j % 2], y.high[2 + j % 2]);
    }
  }
}

// Adds the magnitudes of a 32×32 block of an error to the `totals` of its columns.
template <bool RESIDUAL>
DEVICE void add_block(float (&totals)[32], const Answer& answer, int top, int first) {
  const auto& [a, values, vectors, scale, n, padded] = answer;
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  float sums[2][4][4] = {};
#pragma unroll 1
  for (int k = 0; k < padded; k += 32) {
    Block left, right;
    if (RESIDUAL) {
      load_rows(right, vectors, padded, first, k);
      load_block(left, a, n, top, k);
    } else {
      load_columns(left, vectors, padded, top, k), load_columns(right, vectors, padded, first, k);
#pragma unroll
      for (int i = 0; i < 32; ++i)
        right[i / 16][i / 4 % 4][i % 4] *= answer.value(k + i / 16 * 16 + 4 * t + i % 4);
    }
    add_product(sums, left, RESIDUAL ? scale : 1.f, right);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int column = first + 8 * t + i;
    float sum = 0.f;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const int row = top + 4 * g + r, high = min(max(row, column), n - 1),
                low = min(min(row, column), n - 1);
      const float exact = RESIDUAL ? answer.value(column) * vectors[column * padded + row]
                                   : a[high * n + low] * scale;
      sum += max(row, column) < n ? fabsf(sums[r / 2][i % 4][r % 2 * 2 + i / 4] - exact) : 0.f;
    }
#pragma unroll
    for (int step = 4; step < 32; step *= 2) sum += __shfl_xor_sync(FULL_WARP, sum, step);
    if (g == 0) totals[8 * t + i] += sum;
  }
}

// The grid is persistent.
//   a        in       [batch, n, n], of which the lower triangle is read
//   vectors  in       [batch, P, P], a vector to a row, where P is n rounded up to 32
//   chosen   in       the number of matrices to measure, and then their places
// The other arguments are those of `Check`, but `limit` is that of ‖AQ − QL‖₁/‖A‖₁. The
// reconstruction is allowed twice that.
extern "C" __global__ void __launch_bounds__(32 * MAX_WARPS)
    measure(const float* __restrict__ a, const float* __restrict__ vectors,
            const int* __restrict__ chosen, const float* scales, const float* norms,
            const float* values, bool* flags, float limit, int n) {
  __shared__ float totals[MAX_WARPS][32];
  const int strips = (n + 31) / 32, padded = 32 * strips;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  for (int job = blockIdx.x; job < chosen[0] * GATES * strips; job += gridDim.x) {
    const int64_t matrix = chosen[1 + job / strips / GATES];
    const int gate = job / strips % GATES, first = job % strips * 32;
    const Answer answer{a + matrix * n * n,
                        values + matrix * n,
                        vectors + matrix * padded * padded,
                        scales ? scales[matrix] : 1.f,
                        n,
                        padded};
    totals[warp][lane] = 0.f;
    __syncwarp();
    for (int top = 32 * warp; top < n; top += blockDim.x)
      if (gate == 0)
        add_block<true>(totals[warp], answer, top, first);
      else
        add_block<false>(totals[warp], answer, top, first);
    __syncthreads();
    if (warp == 0) {
      float total = 0.f;
      for (int other = 0; other < blockDim.x / 32; ++other) total += totals[other][lane];
      const float allowed = (1 + gate) * limit * matrix_norm(norms, matrix, strips);
      if (!(total <= allowed && total < INFINITY)) flags[matrix] = true;
    }
    __syncthreads();
  }
}
