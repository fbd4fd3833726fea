// Unblocked Householder tridiagonalisation in fp32, with the whole square in one SM's registers.
//
// The matrix lies at the end of a frame of FRAME rows. Rows are dealt out to the half-warps, and
// columns to the 16 lanes of each. One pass over a thread's elements applies the last column's
// update and multiplies by the next column. A register has no run-time index, so there is one copy
// of the loop for every 16 columns, each smaller than the last.
#include "frame.cuh"
#include "householder.cuh"
#include "scale.cuh"
#include "warp.cuh"

#ifndef FRAME
#define FRAME 192
#endif

constexpr int THREADS = 256, WARPS = THREADS / 32;
constexpr int SIDE = FRAME / 16;  // a thread's rows, and its columns
static_assert(FRAME <= THREADS);

struct Storage {
  float4 vectors[FRAME];   // the last column's v and w, and this column's rest
  float2 products[FRAME];  // A·rest, and column k + 1
  alignas(16) float rest_a_rest[WARPS];
  alignas(16) float squares[FRAME];  // of the rest
  float picked[16][17];
  float head;
  uint32_t magnitudes[WARPS];
};

// Sums each of COUNT values over the half-warp. Lane t gets sum t.
template <int COUNT, int BIT = 1>
DEVICE float sum_and_deal(const float (&values)[COUNT]) {
  if constexpr (BIT == 16) {
    return values[0];
  } else {
    const bool upper = threadIdx.x & BIT;
    float halved[(COUNT + 1) / 2];
#pragma unroll
    for (int i = 0; i < COUNT; i += 2) {
      const float low = values[i], high = values[i + 1 < COUNT ? i + 1 : i];
      halved[i / 2] = (upper ? high : low) + __shfl_xor_sync(FULL_WARP, upper ? low : high, BIT);
    }
    return sum_and_deal<(COUNT + 1) / 2, 2 * BIT>(halved);
  }
}

struct Reduction {
  Storage& s;
  const int start;
  const Results out;
  const int half_warp = threadIdx.x / 16, t = threadIdx.x % 16;
  float held[SIDE][SIDE];  // rows from the last one up: the live ones come first
  float rest;              // in row threadIdx.x

  DEVICE int row(int i) const { return FRAME - 16 * (i + 1) + half_warp; }

  DEVICE void share_row(int k, const RowStep& step) {
    const int r = threadIdx.x;
    rest = r > k + 1 ? step.next : 0.f;
    s.vectors[r] = make_float4(step.v, step.w, rest, 0.f);
    s.squares[r] = rest * rest;
    if (r == k + 1) s.head = step.next;
    if (r == k) out.diagonal[k] = step.next;
  }

  DEVICE void load(const Source& source) {
#pragma unroll
    for (int i = 0; i < SIDE * SIDE; ++i) {
      const int top = FRAME - 16 * (i / SIDE + 1), left = 16 * (i % SIDE);
      held[i / SIDE][i % SIDE] = left < top   ? source.lower(top + half_warp, t, left)
                                 : left > top ? source.lower(left + t, half_warp, top)
                                              : source.at(top + half_warp, left + t);
    }
    rest = threadIdx.x < FRAME ? source.at(threadIdx.x, start) : 0.f;
  }

  // As magnitude.cu and scale.cuh would, which saves the small matrices a launch.
  DEVICE float scale(int n) {
    uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < SIDE * SIDE; ++i)
      largest = max(largest, __float_as_uint(held[i / SIDE][i % SIDE]) & 0x7fffffffu);
    largest = __reduce_max_sync(FULL_WARP, largest);
    if (threadIdx.x % 32 == 0) s.magnitudes[threadIdx.x / 32] = largest;
    __syncthreads();
    largest = __reduce_max_sync(FULL_WARP, s.magnitudes[threadIdx.x % WARPS]);
    const float factor = matrix_scale(largest, n);
#pragma unroll
    for (int i = 0; i < SIDE * SIDE; ++i) held[i / SIDE][i % SIDE] *= factor;
    rest *= factor;
    return factor;
  }

  template <int STAGE>
  DEVICE void reduce_column(int k) {
    constexpr int LIVE = SIDE - STAGE;
    float4 rows[LIVE];
    float sums[LIVE] = {}, square = 0.f, share = 0.f;
#pragma unroll
    for (int i = 0; i < LIVE; ++i) rows[i] = s.vectors[row(i)];
    const float head = s.head;
#pragma unroll
    for (int c = STAGE / 4 * 4; c < SIDE; c += 4) {
      if (16 * c + 4 * t >= FRAME) break;
      const float4 four = *reinterpret_cast<const float4*>(s.squares + 16 * c + 4 * t);
      square += (four.x + four.y) + (four.z + four.w);
    }
    const Reflector h = make_reflector<false>(head, warp_sum<16>(square));
#pragma unroll
    for (int c = STAGE; c < SIDE; ++c) {
      const float4 column = s.vectors[16 * c + t];
#pragma unroll
      for (int i = 0; i < LIVE; ++i) {
        held[i][c] = fmaf(-rows[i].x, column.y, fmaf(-rows[i].y, column.x, held[i][c]));
        sums[i] += held[i][c] * column.z;
      }
    }
#pragma unroll
    for (int i = 0; i < LIVE; ++i) {
      share += sums[i] * rows[i].z;
      if (t == (k + 1) % 16) s.picked[half_warp][i] = held[i][STAGE];
    }
    __syncwarp();
    const float picked = s.picked[half_warp][t], product = sum_and_deal(sums);
    share = warp_sum(share);
    if (t < LIVE) s.products[row(t)] = make_float2(product, picked);
    if (threadIdx.x % 32 == 0) s.rest_a_rest[threadIdx.x / 32] = share;
    __syncthreads();
    finish_column(k, h);
    __syncthreads();
  }

  DEVICE void finish_column(int k, const Reflector& h) {
    float whole = 0.f;
#pragma unroll
    for (int i = 0; i < WARPS / 4; ++i) {
      const float4 four = reinterpret_cast<const float4*>(s.rest_a_rest)[i];
      whole += (four.x + four.y) + (four.z + four.w);
    }
    const RankTwo two = make_rank_two(h, whole, s.products[k + 1].x, s.products[k + 1].y);
    if (const int r = threadIdx.x; r < FRAME) {
      const float2 both = r > k ? s.products[r] : make_float2(0.f, 0.f);
      const RowStep step =
          step_row(h, two, r - (k + 1), h.scale * rest, h.scale * both.x + h.lead * both.y, both.y);
      share_row(k + 1, step);
      if (r > k) out.reflectors[k * out.padded + r] = step.v;
    }
    if (threadIdx.x == THREADS - 1) out.taus[k] = h.tau, out.offdiagonal[k] = h.offdiagonal;
  }

  // Stage i has the columns k whose successor is in slot i.
  template <int STAGE = 0>
  DEVICE void reduce() {
#pragma unroll 1
    for (int k = max(start, 16 * STAGE - 1); k < 16 * STAGE + 15; ++k) reduce_column<STAGE>(k);
    if constexpr (STAGE + 1 < SIDE) reduce<STAGE + 1>();
  }
};

DEVICE void clear(float* floats, int count) {
  for (int i = threadIdx.x; i < count / 4; i += THREADS)
    reinterpret_cast<float4*>(floats)[i] = make_float4(0.f, 0.f, 0.f, 0.f);
}

// `source` is the last size×size part of an n×n matrix. If it is the whole, then this clears the
// results and scales the matrix, and `scales` says by what.
extern "C" __global__ void __launch_bounds__(THREADS, FRAME <= 112 ? 2 : 1)
    exact(const float* __restrict__ source, int size, float* scales, int n, int padded,
          float* reflectors, float* taus, float* diagonal, float* offdiagonal) {
  __shared__ Storage s;
  const int64_t matrix = blockIdx.x, first = matrix * padded;
  Reduction reduction{
      s, FRAME - size, {reflectors, taus, diagonal, offdiagonal, padded, matrix, n - FRAME}};
  reduction.load({source + matrix * size * size, size, FRAME - size, 1.f});
  if (size == n) {
    clear(reflectors + first * padded, padded * padded);
    clear(taus + first, padded), clear(diagonal + first, padded),
        clear(offdiagonal + first, padded);
    const float scale = reduction.scale(n);
    if (threadIdx.x == 0) scales[matrix] = scale;
  }
  if (threadIdx.x < FRAME) reduction.share_row(FRAME - size, {0.f, 0.f, reduction.rest});
  __syncthreads();
  reduction.reduce();
}
