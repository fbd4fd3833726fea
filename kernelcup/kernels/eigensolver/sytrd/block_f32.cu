// Unblocked Householder tridiagonalisation of up to 192 columns in fp32, a CTA for each matrix.
// LAPACK: sytd2.
//
// The whole square is in the SM's registers. Rows are distributed cyclically over the half-warps,
// and columns over the 16 lanes of each. One pass over a thread's elements applies the last
// column's update (syr2) and multiplies by the next column (symv). A register has no run-time
// index, so there is one copy of the loop for every 16 columns, each smaller than the last.
#include "f32_frame.cuh"
#include "householder.cuh"
#include "scale.cuh"
#include "warp.cuh"

#ifndef FRAME
#define FRAME 192
#endif

constexpr int THREADS = 256, WARPS = THREADS / 32;
constexpr int SIDE = FRAME / 16;  // a thread's rows, and its columns
static_assert(FRAME <= THREADS);

struct SharedStorage {
  float4 vectors[FRAME];   // the last column's v and w, and this column's tail
  float2 products[FRAME];  // A·tail, and column k + 1
  alignas(16) float tail_a_tail[WARPS];
  alignas(16) float squares[FRAME];  // of the tail
  float next_column[16][17];
  float alpha;
  uint32_t magnitudes[WARPS];
};

// Sums each of COUNT values over the half-warp. Lane t gets sum t.
template <int COUNT, int BIT = 1>
DEVICE float reduce_scatter(const float (&values)[COUNT]) {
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
    return reduce_scatter<(COUNT + 1) / 2, 2 * BIT>(halved);
  }
}

struct Reduction {
  SharedStorage& s;
  const int start;
  const Outputs out;
  const int half_warp = threadIdx.x / 16, t = threadIdx.x % 16;
  float held[SIDE][SIDE];  // rows from the last one up: the live ones come first
  float tail;              // in row threadIdx.x

  DEVICE int row(int i) const { return FRAME - 16 * (i + 1) + half_warp; }

  DEVICE void share_row(int k, const RowStep& step) {
    const int r = threadIdx.x;
    tail = r > k + 1 ? step.next : 0.f;
    s.vectors[r] = make_float4(step.v, step.w, tail, 0.f);
    s.squares[r] = tail * tail;
    if (r == k + 1) s.alpha = step.next;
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
    tail = threadIdx.x < FRAME ? source.at(threadIdx.x, start) : 0.f;
  }

  // As max_abs.cu and scale.cuh would, which saves the small matrices a launch.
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
    tail *= factor;
    return factor;
  }

  template <int STAGE>
  DEVICE void reduce_column(int k) {
    constexpr int LIVE = SIDE - STAGE;
    float4 rows[LIVE];
    float sums[LIVE] = {}, square = 0.f, share = 0.f;
#pragma unroll
    for (int i = 0; i < LIVE; ++i) rows[i] = s.vectors[row(i)];
    const float alpha = s.alpha;
#pragma unroll
    for (int c = STAGE / 4 * 4; c < SIDE; c += 4) {
      if (16 * c + 4 * t >= FRAME) break;
      const float4 four = *reinterpret_cast<const float4*>(s.squares + 16 * c + 4 * t);
      square += (four.x + four.y) + (four.z + four.w);
    }
    const Reflector h = make_reflector<false>(alpha, warp_sum<16>(square));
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
      if (t == (k + 1) % 16) s.next_column[half_warp][i] = held[i][STAGE];
    }
    __syncwarp();
    const float next_column = s.next_column[half_warp][t], product = reduce_scatter(sums);
    share = warp_sum(share);
    if (t < LIVE) s.products[row(t)] = make_float2(product, next_column);
    if (threadIdx.x % 32 == 0) s.tail_a_tail[threadIdx.x / 32] = share;
    __syncthreads();
    finish_column(k, h);
    __syncthreads();
  }

  DEVICE void finish_column(int k, const Reflector& h) {
    float whole = 0.f;
#pragma unroll
    for (int i = 0; i < WARPS / 4; ++i) {
      const float4 four = reinterpret_cast<const float4*>(s.tail_a_tail)[i];
      whole += (four.x + four.y) + (four.z + four.w);
    }
    const Rank2Update update =
        make_rank2_update(h, whole, s.products[k + 1].x, s.products[k + 1].y);
    if (const int r = threadIdx.x; r < FRAME) {
      const float2 both = r > k ? s.products[r] : make_float2(0.f, 0.f);
      const RowStep step = step_row(h, update, r - (k + 1), h.scale * tail,
                                    h.scale * both.x + h.lead * both.y, both.y);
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

//   source       in   [batch, size, size]: the trailing part of an n×n matrix
//   scales       out  [batch]. Only if size = n: then this kernel scales the matrix, and zeroes the
//                outputs, which otherwise are zeros where no kernel has written.
//   reflectors   out  [batch, padded, padded]: row k is v of Hₖ = I − taus[k]·v·vᵀ
//   taus         out  [batch, padded]
//   diagonal     out  [batch, padded], of the tridiagonal matrix
//   offdiagonal  out  [batch, padded]: entry k couples rows k and k + 1
extern "C" __global__ void __launch_bounds__(THREADS, FRAME <= 112 ? 2 : 1)
    sytrd_block_f32(const float* __restrict__ source, int size, float* scales, int n, int padded,
                    float* reflectors, float* taus, float* diagonal, float* offdiagonal) {
  __shared__ SharedStorage s;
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
  if (threadIdx.x < FRAME) reduction.share_row(FRAME - size, {0.f, 0.f, reduction.tail});
  __syncthreads();
  reduction.reduce();
}
