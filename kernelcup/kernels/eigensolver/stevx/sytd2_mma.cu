// Householder tridiagonalisation of up to 192 columns, a CTA for each matrix. LAPACK: sytd2.
//
// The whole square is in fp32 accumulators of the tensor cores. With v and w each split into two
// halves, the update (syr2) of a 16×8 tile is one product of depth 8. That truncates where fp32
// would round, and leaves errors of about n·2⁻²⁴: too much for "high", but far under the gates.
//
// A column has two phases. All warps apply the last update, multiply by the column (symv) and find
// its norm. Then a thread for each row makes v, w and the next column. A register has no run-time
// index, so there is one copy of the loop for every 16 columns, each smaller than the last.
// The last 32 columns are quicker in one warp, which needs no barriers.
#include "../small/sytd2.cuh"
#include "../sytrd/f32_frame.cuh"
#include "../sytrd/householder.cuh"
#include "../sytrd/scale.cuh"
#include "../tensor_sum.cuh"
#include "hints.cuh"

#ifndef FRAME
#define FRAME 192
#endif

constexpr int WARPS = 8, CORNER = FRAME - N;  // the first of those columns
// Four warps share 64 rows, and two share 16 columns. A thread has a tile of each.
constexpr int ROWS = FRAME / 64, COLUMNS = FRAME / 16;
constexpr int PADDING = FRAME > 128 ? 64 : CORNER;  // The matrix starts before this.
static_assert(FRAME % 64 == 0 && FRAME <= 32 * WARPS && N == 32);

struct SharedStorage {
  uint4 left[FRAME], right[FRAME];  // each row of the update's two factors
  float4 products[2][FRAME];        // A·tail, in a part from each thread of a row
  float2 columns[8][FRAME + 4];  // the stage's 16, in pairs: storing only one would need a branch
  // The tail, so that one load brings a thread its entries in two tiles of columns, or in one of
  // rows.
  alignas(16) float column_tails[FRAME], row_tails[FRAME];
  float4 tail_a_tail[2];  // in parts
  float alpha;
  uint32_t magnitudes[WARPS];
  alignas(16) Tile corner, corner_columns;
  Tridiagonal last;
};

DEVICE float sum_of_parts(float4 x, float4 y) {
  return ((x.x + x.y) + (x.z + x.w)) + ((y.x + y.y) + (y.z + y.w));
}

// A float as the sum of two halves.
DEVICE uint32_t split(float x) {
  const float high = leading_tf32(x);
  return pack_half2(high, x - high);
}

struct Square {
  SharedStorage& s;
  const int start, n, warp;
  const int lane = threadIdx.x % 32, top = warp / 2 * 16, side = warp % 2;
  const int r = min(int(threadIdx.x), FRAME - 1);  // the row of its second phase
  float held[ROWS][COLUMNS][4];
  float tail, *reflector, diagonal, tau, offdiagonal;  // the last two of column r − 1

  // Calls visit(entry, down, across), which is that far from this thread's first row and column.
  template <typename Visit>
  DEVICE void each(Visit visit) {
#pragma unroll
    for (int place = 0; place < ROWS * COLUMNS * 4; ++place) {
      const int i = place / 4 / COLUMNS, c = place / 4 % COLUMNS;
      visit(held[i][c][place % 4], 64 * i + place % 4 / 2 * 8, 16 * c + place % 2);
    }
  }

  // Returns the matrix's scale. The padding first repeats its edge, since loads under conditions
  // don't overlap.
  DEVICE float load(const float* a) {
    const int row = top + lane / 4 - start, column = 8 * side + lane % 4 * 2 - start;
    each([&](float& entry, int down, int across) {
      const int i = down < PADDING ? max(row + down, 0) : row + down;
      const int j = across < PADDING ? max(column + across, 0) : column + across;
      entry = a[across / 64 < down / 64   ? i * n + j
                : across / 64 > down / 64 ? j * n + i
                                          : max(i, j) * n + min(i, j)];
    });
    tail = a[max(r - start, 0) * n];
    uint32_t largest = 0;
    each([&](float entry, int down, int across) {
      if (across / 64 <= down / 64) largest = max(largest, __float_as_uint(entry) & 0x7fffffffu);
    });
    s.magnitudes[warp] = __reduce_max_sync(FULL_WARP, largest);
    __syncthreads();
    const float factor = matrix_scale(__reduce_max_sync(FULL_WARP, s.magnitudes[lane % WARPS]), n);
    each([&](float& entry, int down, int across) {
      const bool pads =
          (down < PADDING && row + down < 0) || (across < PADDING && column + across < 0);
      entry *= pads ? 0.f : factor;
    });
    tail *= factor;
    return factor;
  }

  // Publishes row r of column k, and of the update before it.
  DEVICE void share_row(int k, const RowStep& step) {
    const uint32_t v = split(-step.v), w = split(step.w);
    s.left[r] = make_uint4(v, v, w, w);
    s.right[r] = make_uint4(w, __funnelshift_l(w, w, 16), v, __funnelshift_l(v, v, 16));
    tail = r > k + 1 ? step.next : 0.f;
    s.column_tails[(r & ~31) + r % 16 / 2 * 4 + r / 16 % 2 * 2 + r % 2] = tail;
    s.row_tails[(r & ~15) + r % 8 * 2 + r / 8 % 2] = tail;
    if (r == k + 1) s.alpha = step.next;
    diagonal = r == k ? step.next : diagonal;
  }

  template <int TOP>
  DEVICE Reflector find_reflector() const {
    float square = 0.f;
#pragma unroll
    for (int i = TOP; i < ROWS; ++i) {
      const float2 pair = reinterpret_cast<const float2*>(s.row_tails)[32 * i + lane];
      square = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, square));
    }
    square = tensor_sum<true>(square);
    // This τ is less exact than householder.cuh's, but need not wait for the other reciprocal.
    const float alpha = s.alpha, whole = fmaf(alpha, alpha, square), inverse = approx_rsqrt(whole);
    const float beta = copysignf(whole * inverse, -alpha);
    const Reflector h{approx_rcp(alpha - beta), 1.f, fmaf(fabsf(alpha), inverse, 1.f), beta};
    const bool reflects = square >= NEGLIGIBLE_SQUARE;
    return {reflects ? h.scale : 0.f, 1.f, reflects ? h.tau : 0.f, reflects ? beta : alpha};
  }

  template <int STAGE>
  DEVICE void multiply() {
    constexpr int TOP = STAGE / 4;
    uint32_t left[ROWS][2], right[COLUMNS / 4][4];
    float4 tails[COLUMNS / 2];
    float sums[ROWS][4] = {};
#pragma unroll
    for (int i = TOP; i < ROWS; ++i) ldmatrix(left[i], &s.left[64 * i + top + lane % 16]);
#pragma unroll
    for (int c = STAGE; c < COLUMNS; ++c) {
      if (c == STAGE || c % 4 == 0)
        ldmatrix(right[c / 4], &s.right[c / 4 * 64 + lane / 8 * 16 + 8 * side + lane % 8]);
      if (c == STAGE || c % 2 == 0)
        tails[c / 2] =
            reinterpret_cast<const float4*>(s.column_tails)[c / 2 * 8 + 4 * side + lane % 4];
    }
    float2 own[ROWS];
#pragma unroll
    for (int i = TOP; i < ROWS; ++i)
      own[i] = reinterpret_cast<const float2*>(s.row_tails)[32 * i + top / 2 + lane / 4];
#pragma unroll
    for (int c = STAGE; c < COLUMNS; ++c) {
      const float4 four = tails[c / 2];
      const float x[] = {c % 2 ? four.z : four.x, c % 2 ? four.w : four.y};
#pragma unroll
      for (int i = TOP; i < ROWS; ++i) mma_f16_k8(held[i][c], left[i], right[c / 4][c % 4]);
#pragma unroll
      for (int i = TOP; i < ROWS; ++i)
#pragma unroll
        for (int e = 0; e < 4; ++e)
          sums[i][e] =
              c == STAGE ? held[i][c][e] * x[e % 2] : fmaf(held[i][c][e], x[e % 2], sums[i][e]);
    }
    float shares[2] = {};
#pragma unroll
    for (int i = TOP; i < ROWS; ++i)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = 64 * i + top + 8 * half;
        const float product = sums[i][2 * half] + sums[i][2 * half + 1];
        (&s.products[side][row].x)[lane] = product;
        shares[half] = fmaf(product, half ? own[i].y : own[i].x, shares[half]);
      }
    float2* const pairs = s.columns[4 * side + lane % 4] + top + lane / 4;
#pragma unroll
    for (int i = 2 * TOP; i < 2 * ROWS; ++i)
      pairs[i / 2 * 64 + i % 2 * 8] =
          make_float2(held[i / 2][STAGE][i % 2 * 2], held[i / 2][STAGE][i % 2 * 2 + 1]);
    (&s.tail_a_tail[0].x)[warp] = tensor_sum<true>(shares[0] + shares[1]);
  }

  DEVICE void finish_column(int k, const Reflector& h) {
    const float* const column = &s.columns[(k + 1) / 2 % 8][0].x + (k + 1) % 2;
    const float own = column[2 * r], a_tail = sum_of_parts(s.products[0][r], s.products[1][r]);
    const Rank2Update update = make_rank2_update(
        h, sum_of_parts(s.tail_a_tail[0], s.tail_a_tail[1]),
        sum_of_parts(s.products[0][k + 1], s.products[1][k + 1]), column[2 * (k + 1)]);
    const RowStep step =
        step_row(h, update, r - (k + 1), h.scale * tail, fmaf(h.scale, a_tail, own), own);
    share_row(k + 1, step);
    if (r > k) *reflector = step.v;
    reflector += n;
    if (r == k + 1) tau = h.tau, offdiagonal = h.offdiagonal;
  }

  // Stage i has the columns k whose successor is among the i-th 16.
  template <int STAGE = 0>
  DEVICE void reduce() {
#pragma unroll 1
    for (int k = max(start, 16 * STAGE - 1); k < min(16 * STAGE + 15, CORNER); ++k) {
      assume_not_negative(k);
      const Reflector h = find_reflector<STAGE / 4>();
      multiply<STAGE>();
      __syncthreads();
      if (warp >= STAGE / 2 && warp < FRAME / 32) finish_column(k, h);
      __syncthreads();
    }
    if constexpr (16 * STAGE < CORNER) reduce<STAGE + 1>();
  }

  DEVICE void reduce_corner(float* reflectors) {
    multiply<CORNER / 16>();  // for its update
    each([&](float entry, int down, int across) {
      if (down >= FRAME - 64 && across >= CORNER && top + down >= CORNER)
        s.corner[top + down - CORNER + lane / 4][across - CORNER + 8 * side + lane % 4 * 2] = entry;
    });
    __syncthreads();
    if (warp == 0) ::reduce<false>(s.corner, 1.f, N, s.last, s.corner_columns);
    __syncthreads();

    // Its reflectors are scaled to a leading 1, like the others.
    auto lead = [&](int k) { return s.corner_columns[k][0] - s.last.e[k + 1]; };
    auto reflects = [&](int k) { return k < N - 2 && s.last.taus[k] != 0; };
#pragma unroll
    for (int first = 0; first < N; first += WARPS) {
      const int k = first + warp;
      const float v = s.corner_columns[k][lane] * approx_rcp(lead(k));
      if (k + 1 + lane < N)
        reflectors[(CORNER + k) * (n + 1) + 1 + lane] = lane == 0 ? 1.f : reflects(k) ? v : 0.f;
    }
    if (const int k = r - CORNER - 1; k >= 0) {
      diagonal = s.last.d[k + 1], offdiagonal = s.last.e[k + 1];
      tau = reflects(k) ? s.last.taus[k] * lead(k) * lead(k) : 0.f;
    }
  }
};

// The outputs are those of a sytrd.Reduction with no padding, and with no zeros written.
//   a         in   [batch, n, n], of which the lower triangle is read
//   counters  out  [batch]: zeros, for stevx.cu
extern "C" __global__ void __launch_bounds__(32 * WARPS, FRAME <= 128 ? 2 : 1)
    sytd2_mma(const float* __restrict__ a, int n, float* reflectors, float* taus, float* diagonal,
              float* offdiagonal, float* scales, uint32_t* counters) {
  __shared__ SharedStorage storage;
  SharedStorage& s = pinned(storage);
  const int64_t matrix = blockIdx.x;
  const int start = FRAME - n, warp = warp_index();
  const Outputs out{reflectors, taus, diagonal, offdiagonal, n, matrix, -start};
  let_next_kernel_start();
  Square square{s, start, n, warp};
  const float scale = square.load(opaque(a + matrix * n * n));
  if (threadIdx.x == 0) scales[matrix] = scale, counters[matrix] = 0;
  square.reflector = out.reflectors + start * n + square.r;
  square.share_row(start, {0.f, 0.f, square.tail});
  __syncthreads();
  square.reduce();
  square.reduce_corner(out.reflectors);
  if (const int r = threadIdx.x; r >= start && r < FRAME) {
    out.diagonal[r] = square.diagonal;
    if (r > start) out.taus[r - 1] = square.tau, out.offdiagonal[r - 1] = square.offdiagonal;
  }
}
