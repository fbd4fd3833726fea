// Solves each diagonal block of 64 rows, from single rows up, in shared memory.
//
// A thread block takes a leaf and a thread takes an eigenpair. These six levels are too small for
// tensor cores, so each thread mixes its own vector in fp32, from old vectors that its neighbours
// read too. The vectors leave as fp16 high and low halves, ready for the first merge.
#include "half.cuh"
#include "join.cuh"
#include "warp.cuh"

#ifndef RESIDENT
#define RESIDENT 16
#endif

// Rows are read four floats at a time, and padded so that writing them spreads over the banks.
struct Leaf {
  alignas(16) float vector[LEAF][LEAF / 2 + 4];
  alignas(16) real scratch[SCRATCH_ROWS][LEAF];
  real pole[LEAF], coupling[LEAF];
  float numerator[LEAF], bound[LEAF / 32];
};

// A power of two above the matrix's norm, by Gershgorin's bound; NaN if the matrix is not finite.
DEVICE float unit_of(Leaf& leaf, const float* diagonal, const float* offdiagonal, int n) {
  float bound = 0;
#pragma unroll 8
  for (int row = threadIdx.x; row < n; row += LEAF) {
    const float above = row > 0 ? offdiagonal[row - 1] : 0, below = row < n - 1 ? offdiagonal[row] : 0;
    bound = fmaxf(bound, fminf(fabsf(diagonal[row]) + (fabsf(above) + fabsf(below)), INFINITY));
  }
  bound = warp_max(bound);
  if (threadIdx.x % 32 == 0) leaf.bound[threadIdx.x / 32] = bound;
  __syncthreads();
  bound = fmaxf(leaf.bound[0], leaf.bound[1]) * (1 + 0x1p-6f);  // room for lifting the poles
  const uint32_t exponent = __float_as_uint(fmaxf(bound, 0x1p-126f)) >> 23;
  return bound < 0x1p126f ? __uint_as_float((exponent + 1) << 23) : NAN;
}

// The components of this thread's new vector that lie in the half that begins at `start`.
template <int HALF>
DEVICE void mix(const Leaf& leaf, int start, Mixture mixture, float* part) {
  const float slope = mixture.slope, offset = mixture.offset;
#pragma unroll
  for (int k = 0; k < HALF; ++k) part[k] = 0;
#pragma unroll 4
  for (int old = start; old < start + HALF; ++old) {
    const float distance = leaf.pole[old] - mixture.origin;
    const float share = leaf.numerator[old] * approx_rcp(fmaf(distance, slope, offset));
#pragma unroll
    for (int k = 0; k < HALF; ++k) part[k] = fmaf(share, leaf.vector[old][k], part[k]);
  }
}

template <int HALF>
DEVICE void mix_in_place(Leaf& leaf, Mixture mixture) {
  const int start = int(threadIdx.x) & -(2 * HALF);
  float vector[2 * HALF];
  mix<HALF>(leaf, start, mixture, vector);
  mix<HALF>(leaf, start + HALF, mixture, vector + HALF);
  __syncwarp();
#pragma unroll
  for (int k = 0; k < 2 * HALF; ++k) leaf.vector[threadIdx.x][k] = vector[k];
}

template <int CHUNK>
DEVICE Mixture join_level(Leaf& leaf, int half, float negligible, Eigenpair& pair) {
  const int start = int(threadIdx.x) & -(2 * half);
  const Join join(leaf.scratch[0] + start, LEAF, 2 * half, half, leaf.coupling[start + half - 1]);
  Ingredient ingredient;
  const Mixture mixture = join_in_block<CHUNK>(join, threadIdx.x - start, Team::alone(), false,
                                               negligible, pair, ingredient);
  leaf.pole[start + ingredient.source.position] = ingredient.pole;
  leaf.numerator[start + ingredient.source.position] = ingredient.numerator;
  2 * half == LEAF ? __syncthreads() : __syncwarp();
  return mixture;
}

// merge.cu says why the pairs may be transposed.
DEVICE void store_split(const float* part, bool transposed, uint4* high, uint4* low) {
#pragma unroll
  for (int group = 0; group < LEAF / 16; ++group) {
    uint32_t highs[4], lows[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const float *across = part + 8 * group + 2 * k, *down = part + 8 * k + 2 * group;
      const float x = (transposed ? down[0] : across[0]) * STORED_SCALE;
      const float y = (transposed ? down[1] : across[1]) * STORED_SCALE;
      highs[k] = pack_half2(x, y);
      const float2 rounded = unpack_half2(highs[k]);
      lows[k] = pack_half2(x - rounded.x, y - rounded.y);
    }
    high[group] = make_uint4(highs[0], highs[1], highs[2], highs[3]);
    low[group] = make_uint4(lows[0], lows[1], lows[2], lows[3]);
  }
}

// vectors: fp16 [matrix, 2 halves, padded, LEAF]
extern "C" __global__ void __launch_bounds__(LEAF, HIGH ? 8 : RESIDENT)
leaves(const float* diagonal, int64_t diagonal_stride, const float* offdiagonal,
       int64_t offdiagonal_stride, int n, int padded, int levels, float negligible, float* units,
       real* state, uint16_t* vectors) {
  __shared__ Leaf leaf;
  const int per_matrix = (padded + LEAF - 1) / LEAF;
  const int64_t matrix = blockIdx.x / per_matrix;
  const int row = blockIdx.x % per_matrix * LEAF + threadIdx.x;
  diagonal += matrix * diagonal_stride;
  offdiagonal += matrix * offdiagonal_stride;
  state += matrix * STATE_ROWS * padded;
  let_next_kernel_start();

  // A matrix that is not finite is solved as zero, so that no NaN gets into a sort or an index.
  const float unit = unit_of(leaf, diagonal, offdiagonal, n);
  const bool counts = row < n && unit == unit;
  const real scale = 1 / unit;
  const real above = counts && row > 0 ? offdiagonal[row - 1] * scale : 0;
  const real below = counts && row < n - 1 ? offdiagonal[row] * scale : 0;
  Eigenpair pair = {counts ? diagonal[row] * scale - (fabs(above) + fabs(below)) : 0, 1, 1};
  leaf.coupling[threadIdx.x] = below;
  leaf.vector[threadIdx.x][0] = 1;
  __syncthreads();

  Mixture mixture;
#pragma unroll 1
  for (int half = 1; half < LEAF; half *= 2) {
    mixture = half < WIDE_CHUNK / 2 ? join_level<2>(leaf, half, negligible, pair)
                                    : join_level<WIDE_CHUNK>(leaf, half, negligible, pair);
    if (half == 1) mix_in_place<1>(leaf, mixture);
    if (half == 2) mix_in_place<2>(leaf, mixture);
    if (half == 4) mix_in_place<4>(leaf, mixture);
    if (half == 8) mix_in_place<8>(leaf, mixture);
    if (half == 16) mix_in_place<16>(leaf, mixture);
  }
  if (row >= padded) return;
  if (row == 0) units[matrix] = unit;
  state[COUPLING * padded + row] = below;
  store_pair(state, padded, row, pair);
#pragma unroll 1
  for (int start = 0; start < LEAF; start += LEAF / 2) {
    float part[LEAF / 2];
    mix<LEAF / 2>(leaf, start, mixture, part);
    uint16_t* high = vectors + (2 * matrix * padded + row) * LEAF + start;
    store_split(part, levels % 2, reinterpret_cast<uint4*>(high),
                reinterpret_cast<uint4*>(high + padded * LEAF));
  }
}
