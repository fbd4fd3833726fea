// Solves each diagonal block of 64 rows, a leaf, by divide and conquer from single rows up. LAPACK:
// the bottom of laed0, where that calls steqr.
//
// A CTA takes a leaf in shared memory, and a thread takes an eigenpair. Up to blocks of 16, each
// thread updates its own vector in fp32. For the last two levels a warp updates its 32 vectors by
// three tf32 products. The vectors are stored as high and low fp16 halves, ready for laed3.cu.
#include "../split_tf32.cuh"
#include "laed1.cuh"
#include "mma.cuh"
#include "warp.cuh"

// Rows are read four floats at a time, and padded so that writing them spreads over the banks.
struct Leaf {
  alignas(16) float vector[LEAF][LEAF / 2 + 4];
  alignas(16) real scratch[SCRATCH_ROWS][LEAF];
  real pole[LEAF], coupling[LEAF];
  float numerator[LEAF], bound[LEAF / 32];
};

// A power of two above the norm of the first `rows`, by Gershgorin; NaN if they are not finite.
DEVICE float norm_bound_of(Leaf& leaf, const float* diagonal, const float* offdiagonal, int n,
                           int rows) {
  float bound = 0;
#pragma unroll 8
  for (int row = threadIdx.x; row < rows; row += LEAF) {
    const float above = row > 0 ? offdiagonal[row - 1] : 0;
    const float below = row < n - 1 ? offdiagonal[row] : 0;
    // fminf turns NaN into infinity, which fmaxf keeps.
    bound = fmaxf(bound, fminf(fabsf(diagonal[row]) + (fabsf(above) + fabsf(below)), INFINITY));
  }
  bound = warp_max(bound);
  if (threadIdx.x % 32 == 0) leaf.bound[threadIdx.x / 32] = bound;
  __syncthreads();
  bound = fmaxf(leaf.bound[0], leaf.bound[1]) * (1 + 0x1p-6f);  // room for lifting the poles
  const uint32_t exponent = __float_as_uint(fmaxf(bound, 0x1p-126f)) >> 23;
  return bound < 0x1p126f ? __uint_as_float((exponent + 1) << 23) : NAN;
}

DEVICE float cauchy_entry(const Leaf& leaf, int old, real origin, float slope, float offset) {
  return leaf.numerator[old] * approx_rcp(fmaf(float(leaf.pole[old] - origin), slope, offset));
}

template <int HALF>
DEVICE void update_own_vector(Leaf& leaf, NewGenerator new_generator) {
  const int start = threadIdx.x / (2 * HALF) * (2 * HALF);
  float vector[2 * HALF] = {};
#pragma unroll
  for (int old = 0; old < 2 * HALF; ++old) {
    const float entry = cauchy_entry(leaf, start + old, new_generator.origin, new_generator.slope,
                                     new_generator.offset);
#pragma unroll
    for (int k = 0; k < HALF; ++k) vector[(old & HALF) + k] += entry * leaf.vector[start + old][k];
  }
  __syncwarp();
#pragma unroll
  for (int k = 0; k < 2 * HALF; ++k) leaf.vector[threadIdx.x][k] = vector[k];
}

// The components of the warp's new vectors that lie in the half that begins at `start`, as two
// tiles of 16 vectors. With `transposed`, they are in the order that laed3.cu describes.
template <int HALF>
DEVICE void update_warp_vectors(const Leaf& leaf, int start, NewGenerator new_generator,
                                bool transposed, float (&sums)[2][HALF / 8][4]) {
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  real origin[4];
  float slope[4], offset[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    origin[i] = __shfl_sync(FULL_WARP, new_generator.origin, 8 * i + g);
    slope[i] = __shfl_sync(FULL_WARP, float(new_generator.slope), 8 * i + g);
    offset[i] = __shfl_sync(FULL_WARP, float(new_generator.offset), 8 * i + g);
  }
  const int column = transposed ? g / 2 * 8 + g % 2 : g, column_step = transposed ? 2 : 8;
#pragma unroll 1
  for (int old = start + t; old < start + HALF; old += 8) {
    uint32_t high[2][4], low[2][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = i / 4 * 2 + i % 2;
      split_tf32(cauchy_entry(leaf, old + i / 2 % 2 * 4, origin[row], slope[row], offset[row]),
                 high[i / 4][i % 4], low[i / 4][i % 4]);
    }
#pragma unroll
    for (int j = 0; j < HALF / 8; ++j) {
      uint32_t old_high[2], old_low[2];
#pragma unroll
      for (int k = 0; k < 2; ++k)
        split_tf32(leaf.vector[old + 4 * k][column + j * column_step], old_high[k], old_low[k]);
#pragma unroll
      for (int tile = 0; tile < 2; ++tile) {
        mma_tf32(sums[tile][j], low[tile], old_high[0], old_high[1]);
        mma_tf32(sums[tile][j], high[tile], old_low[0], old_low[1]);
        mma_tf32(sums[tile][j], high[tile], old_high[0], old_high[1]);
      }
    }
  }
}

DEVICE void update_half_leaves(Leaf& leaf, NewGenerator new_generator) {
  const int first = threadIdx.x / 32 * 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  float sums[2][2][2][4] = {};
  update_warp_vectors<16>(leaf, first, new_generator, false, sums[0]);
  update_warp_vectors<16>(leaf, first + 16, new_generator, false, sums[1]);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float* pair = sums[j / 2][i / 2][j % 2] + i % 2 * 2;
      *reinterpret_cast<float2*>(&leaf.vector[first + 8 * i + g][8 * j + 2 * t]) =
          make_float2(pair[0], pair[1]);
    }
}

// Each laed3.cu permutes the components, and two undo each other. This makes their number even.
DEVICE void store_leaf(const Leaf& leaf, NewGenerator new_generator, int levels, uint16_t* vectors,
                       int plane) {
  vectors += (threadIdx.x / 32 * 32 + threadIdx.x % 32 / 4) * LEAF + threadIdx.x % 4 * 8;
#pragma unroll 1
  for (int start = 0; start < LEAF; start += LEAF / 2) {
    float sums[2][4][4] = {};
    update_warp_vectors<LEAF / 2>(leaf, start, new_generator, levels % 2 == 0, sums);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float x[8];
#pragma unroll
      for (int k = 0; k < 8; ++k) x[k] = sums[i / 2][k / 2][i % 2 * 2 + k % 2] * STORED_SCALE;
      store_halves<true>(x, vectors + 8 * i * LEAF + start, plane);
    }
  }
}

template <int CHUNK>
DEVICE NewGenerator merge_level(Leaf& leaf, int half, float negligible, Eigenpair& pair) {
  const int start = int(threadIdx.x) & -(2 * half);
  const Merge merge(leaf.scratch[0] + start, LEAF, 2 * half, half, leaf.coupling[start + half - 1]);
  const auto barrier = [&](int = 0) { 2 * half == LEAF ? __syncthreads() : __syncwarp(); };
  OldGenerator old_generator;
  const NewGenerator new_generator =
      merge_in_shared<CHUNK>(merge, threadIdx.x - start, LaneGroup::alone(), false, negligible,
                             pair, old_generator, barrier);
  leaf.pole[start + old_generator.source.position] = old_generator.pole;
  leaf.numerator[start + old_generator.source.position] = old_generator.numerator;
  barrier();
  return new_generator;
}

// Solves the leaves from row `first` to row `end`, divided by a bound on the norm. An earlier
// launch solved those before `first` with a bound of their own, and this one rescales them.
//   diagonal     in       [batch, n]
//   offdiagonal  in       [batch, n]: entry k couples rows k and k + 1
//   levels       in       the number of merges above the leaves
//   negligible   in       a pole deflates if ρ·|z| is under this
//   norm_bounds  in, out  [batch, 2]: of the whole matrix, and of the rows before `first`
//   state        in, out  [batch, STATE_ROWS, padded]
//   vectors      out      [batch, 2 halves, padded, LEAF] fp16, a vector to a row
extern "C" __global__ void __launch_bounds__(LEAF, FP64 ? 8 : 12)
    leaves(const float* diagonal, int64_t diagonal_stride, const float* offdiagonal,
           int64_t offdiagonal_stride, int n, int padded, int first, int end, int levels,
           float negligible, float* norm_bounds, real* state, uint16_t* vectors) {
  __shared__ Leaf leaf;
  const int per_matrix = (end + LEAF - 1) / LEAF;
  const int64_t matrix = blockIdx.x / per_matrix;
  const int row = blockIdx.x % per_matrix * LEAF + threadIdx.x;
  diagonal += matrix * diagonal_stride;
  offdiagonal += matrix * offdiagonal_stride;
  state += matrix * STATE_ROWS * padded;
  let_next_kernel_start();

  // A matrix that is not finite is solved as zero, so that no NaN gets into a sort or an index.
  const float norm_bound = norm_bound_of(leaf, diagonal, offdiagonal, n, min(n, end));
  if (row == 0) norm_bounds[2 * matrix + (end < padded)] = norm_bound;
  if (row < first) {
    const real ratio = norm_bound == norm_bound ? norm_bounds[2 * matrix + 1] / norm_bound : 0;
    state[VALUE * padded + row] *= ratio, state[COUPLING * padded + row] *= ratio;
    return;
  }
  const bool counts = row < n && norm_bound == norm_bound;
  const real scale = 1 / norm_bound;
  const real above = counts && row > 0 ? offdiagonal[row - 1] * scale : 0;
  const real below = counts && row < n - 1 ? offdiagonal[row] * scale : 0;
  Eigenpair pair = {counts ? diagonal[row] * scale - (fabs(above) + fabs(below)) : 0, 1, 1};
  leaf.coupling[threadIdx.x] = below;
  leaf.vector[threadIdx.x][0] = 1;
  __syncthreads();

  NewGenerator new_generator;
#pragma unroll 1
  for (int half = 1; half < LEAF; half *= 2) {
    new_generator = half < WIDE_CHUNK / 2 ? merge_level<2>(leaf, half, negligible, pair)
                                          : merge_level<WIDE_CHUNK>(leaf, half, negligible, pair);
    if (half == 1) update_own_vector<1>(leaf, new_generator);
    if (half == 2) update_own_vector<2>(leaf, new_generator);
    if (half == 4) update_own_vector<4>(leaf, new_generator);
    if (half == 8) update_own_vector<8>(leaf, new_generator);
    if (half == 16) update_half_leaves(leaf, new_generator);
  }
  if (row >= padded) return;
  state[COUPLING * padded + row] = below;
  store_pair(state, padded, row, pair);
  store_leaf(leaf, new_generator, levels,
             vectors + (2 * matrix * padded + row - threadIdx.x) * LEAF, padded * LEAF);
}
