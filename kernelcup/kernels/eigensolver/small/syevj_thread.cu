// The whole eigenproblem for a tiny N, by cyclic Jacobi in fp32 or fp64. LAPACK: syev's job, by
// cuSOLVER's syevj method.
//
// A thread takes a matrix, and keeps its triangle and its vectors in registers: every loop but that
// over sweeps is unrolled. A CTA moves its matrices through shared memory, so that global accesses
// are coalesced.
#include "rotation.cuh"

#ifndef N
#define N 3
#define FP64 0
#define WITH_VECTORS 1
#endif

#if FP64
typedef double real;
constexpr real EPSILON = 0x1p-52;
#else
typedef float real;
constexpr real EPSILON = 0x1p-23f;
#endif

constexpr int THREADS = 64, MAX_SWEEPS = 30;
constexpr int PITCH = (N * N + N) | 1;  // a matrix and its eigenvalues; odd, to use all banks
constexpr real NEGLIGIBLE = EPSILON / 16;  // beside a largest entry in [½, 1)

struct Jacobi {
  real a[N][N], v[N][N];  // the lower triangle, and a vector to a row
  real inverse_scale[2];  // powers of two, whose product may be out of range

  DEVICE real& at(int i, int j) { return i > j ? a[i][j] : a[j][i]; }

  // False where the matrix holds NaN or Inf.
  DEVICE bool load(const real* matrix) {
    real largest = 0, zero = 0;
#pragma unroll
    for (int k = 0; k < N * N; ++k) {
      v[k / N][k % N] = k / N == k % N;
      if (k % N > k / N) continue;
      a[k / N][k % N] = matrix[k];
      largest = fmax(largest, fabs(matrix[k])), zero = fma(matrix[k], real(0), zero);
    }
    if (zero != 0) return false;
    int exponent;
    frexp(largest, &exponent);
    const int half = exponent / 2;
    const real first = ldexp(real(1), -half), second = ldexp(real(1), half - exponent);
    inverse_scale[0] = ldexp(real(1), half), inverse_scale[1] = ldexp(real(1), exponent - half);
#pragma unroll
    for (int k = 0; k < N * N; ++k)
      if (k % N <= k / N) a[k / N][k % N] = a[k / N][k % N] * first * second;
    return true;
  }

  DEVICE bool is_diagonal() const {
    real largest = 0;
#pragma unroll
    for (int k = 0; k < N * N; ++k)
      if (k % N < k / N) largest = fmax(largest, fabs(a[k / N][k % N]));
    return largest <= NEGLIGIBLE;
  }

  DEVICE void rotate(int p, int q) {
    const Rotation<real> rotation = annihilate(a[p][p], at(p, q), a[q][q], NEGLIGIBLE);
    const real shift = rotation.shift(at(p, q));
    a[p][p] -= shift, a[q][q] += shift, at(p, q) = 0;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (k != p && k != q) rotation.apply(at(k, p), at(k, q));
      if (WITH_VECTORS) rotation.apply(v[p][k], v[q][k]);
    }
  }

  // In round-robin order, so that neighbouring rotations don't wait for each other.
  DEVICE void sweep() {
    constexpr int ROUNDS = (N - 1) | 1;
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
      if (ROUNDS < N) rotate(round, N - 1);
#pragma unroll
      for (int i = 1; i <= ROUNDS / 2; ++i)
        rotate((round + i) % ROUNDS, (round + ROUNDS - i) % ROUNDS);
    }
  }

  DEVICE void store_sorted(real* vectors, real* values) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      int rank = 0;
#pragma unroll
      for (int k = 0; k < N; ++k) rank += k < i ? a[k][k] <= a[i][i] : a[k][k] < a[i][i];
      values[rank] = a[i][i] * inverse_scale[0] * inverse_scale[1];
#pragma unroll
      for (int k = 0; WITH_VECTORS && k < N; ++k) vectors[rank * N + k] = v[i][k];
    }
  }
};

// A matrix that holds NaN or Inf gets NaN throughout.
//   a        in   [batch, N, N], of which the lower triangle counts
//   values   out  [batch, N], ascending
//   vectors  out  [batch, N, N], an eigenvector to a row; unused without WITH_VECTORS
extern "C" __global__ void __launch_bounds__(THREADS)
    syevj_thread(const real* __restrict__ a, real* __restrict__ values, real* __restrict__ vectors,
                 int64_t batch) {
  __shared__ real staged[THREADS][PITCH];
  const int64_t first = int64_t(blockIdx.x) * THREADS;
  const int count = batch - first < THREADS ? batch - first : THREADS;
#pragma unroll 8
  for (int i = threadIdx.x; i < count * N * N; i += THREADS)
    staged[i / (N * N)][i % (N * N)] = a[first * N * N + i];
  __syncthreads();

  if (threadIdx.x < count) {
    real* const own = staged[threadIdx.x];
    Jacobi jacobi;
    if (jacobi.load(own)) {
#pragma unroll 1
      for (int sweep = 0; sweep < MAX_SWEEPS && !jacobi.is_diagonal(); ++sweep) jacobi.sweep();
      jacobi.store_sorted(own, own + N * N);
    } else {
      for (int k = 0; k < N * N + N; ++k) own[k] = NAN;
    }
  }
  __syncthreads();

  for (int i = threadIdx.x; i < count * N; i += THREADS)
    values[first * N + i] = staged[i / N][N * N + i % N];
  for (int i = threadIdx.x; WITH_VECTORS && i < count * N * N; i += THREADS)
    vectors[first * N * N + i] = staged[i / (N * N)][i % (N * N)];
}
