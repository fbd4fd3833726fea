// 32×32 blocks in shared memory, and their products by a whole CTA.
#pragma once
#include "../split_tf32.cuh"
#include "mma.cuh"
#include "mma_f64.cuh"

#ifndef OWNED
#define OWNED 1  // blocks of rows for each CTA
#endif

// For long functions that run once a block. Many copies would overflow the instruction cache.
#if OWNED > 2
#define FOR_EACH_BLOCK __device__ __noinline__
#else
#define FOR_EACH_BLOCK DEVICE
#endif

constexpr int BAND = 32, THREADS = 256;

// The padding spreads a fragment over the banks.
template <typename T>
struct alignas(16) Block {
  T at[BAND][BAND + 4];
};

// A thread's four elements of a block. A warp has 16 rows and 8 columns, as mma's accumulators.
template <typename T>
struct Fragment {
  T at[4];
};

DEVICE int row_of(int i) { return threadIdx.x / 128 * 16 + i / 2 * 8 + threadIdx.x % 32 / 4; }
DEVICE int column_of(int i) { return threadIdx.x / 32 % 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

template <typename To, typename From>
DEVICE Fragment<To> convert(const Fragment<From>& x) {
  return {{To(x.at[0]), To(x.at[1]), To(x.at[2]), To(x.at[3])}};
}

template <typename T>
struct alignas(2 * sizeof(T)) Pair {
  T first, second;
};

template <typename T>
DEVICE Fragment<T> read(const Block<T>& block) {
  const auto upper = reinterpret_cast<const Pair<T>&>(block.at[row_of(0)][column_of(0)]);
  const auto lower = reinterpret_cast<const Pair<T>&>(block.at[row_of(2)][column_of(2)]);
  return {{upper.first, upper.second, lower.first, lower.second}};
}

template <typename T>
DEVICE void write(Block<T>& block, const Fragment<T>& x) {
#pragma unroll
  for (int i = 0; i < 4; i += 2)
    reinterpret_cast<Pair<T>&>(block.at[row_of(i)][column_of(i)]) = {x.at[i], x.at[i + 1]};
}

enum Transpose { NN, TN, NT };  // as in BLAS

// The lane's elements of op(a), in its rows i, and of op(b), at place k + lane % 4 of the sum.
template <Transpose OP, typename T>
DEVICE T left_factor(const Block<T>& a, int i, int k) {
  return OP == TN ? a.at[k + threadIdx.x % 4][row_of(i)] : a.at[row_of(i)][k + threadIdx.x % 4];
}

template <Transpose OP, typename T>
DEVICE T right_factor(const Block<T>& b, int k) {
  const int j = threadIdx.x / 32 % 4 * 8 + threadIdx.x % 32 / 4;
  return OP == NT ? b.at[j][k + threadIdx.x % 4] : b.at[k + threadIdx.x % 4][j];
}

// sum += op(a)·op(b)
template <Transpose OP>
DEVICE void gemm(Fragment<double>& sum, const Block<double>& a, const Block<double>& b) {
#pragma unroll
  for (int k = 0; k < BAND; k += 4)
    mma_f64(sum.at, left_factor<OP>(a, 0, k), left_factor<OP>(a, 2, k), right_factor<OP>(b, k));
}

// op(a)·op(b) as three products in tf32.
template <Transpose OP>
FOR_EACH_BLOCK float4 product(const Block<float>& a, const Block<float>& b) {
  __builtin_assume(__isShared(&a) && __isShared(&b));
  float terms[3][4] = {};
#pragma unroll
  for (int k = 0; k < BAND; k += 8) {
    uint32_t a_high[4], a_low[4], b_high[2], b_low[2];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      split_tf32(left_factor<OP>(a, i % 2 * 2, k + i / 2 * 4), a_high[i], a_low[i]);
#pragma unroll
    for (int i = 0; i < 2; ++i) split_tf32(right_factor<OP>(b, k + 4 * i), b_high[i], b_low[i]);
    mma_tf32(terms[0], a_low, b_high[0], b_high[1]);
    mma_tf32(terms[1], a_high, b_low[0], b_low[1]);
    mma_tf32(terms[2], a_high, b_high[0], b_high[1]);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) terms[2][i] += terms[0][i] + terms[1][i];
  return {terms[2][0], terms[2][1], terms[2][2], terms[2][3]};
}

template <Transpose OP>
DEVICE void gemm(Fragment<float>& sum, const Block<float>& a, const Block<float>& b) {
  const float4 x = product<OP>(a, b);
  sum.at[0] += x.x, sum.at[1] += x.y, sum.at[2] += x.z, sum.at[3] += x.w;
}
