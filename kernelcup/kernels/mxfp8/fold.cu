// Rewrites A and B as e4m3 under one scale per row, for fp8_gemm.cu, and proves that it may.
//
// A warp takes a row (of A, or of Bᵀ), finds its largest scale, and lowers every value's exponent
// by its block's distance from that: one subtraction for four bytes. This is exact until a value
// becomes subnormal. What the few such values lose is added up as the row's `loss`.
//
// The proof. Let at least 5/8 of a row of A and of a column of B be 16 or more after folding. Then
// a quarter of their products are 256 or more, so √(Σa²b²) ≥ 128√K. Folding moves their sum by at
// most 448·(loss of A + loss of B), which is under 2⁻¹⁰√(Σa²b²) if each loss is under √K/7168. A
// row that is all zeros is exact. Any other row, or a NaN, makes this block report a refusal.
//
// A factor may move between block c of A and block c of B without changing the product. Each thread
// block first works out the same such factors, to level the mean scale of A's first rows along K.
#include "async.cuh"
#include "tiles.cuh"
#include "warp.cuh"

#ifndef THREADS
#define THREADS 1024
#endif
#ifndef UNROLL
#define UNROLL 4
#endif

constexpr int WARPS = THREADS / 32;
constexpr uint32_t ONES = 0x01010101u, SIGNS = 0x80808080u;
constexpr uint32_t E4M3_SIXTEEN = 0x58, E4M3_NAN = 0x7f;
// Keeps the product of a row's factor and a column's a normal fp32.
constexpr int EXPONENT_LIMIT = 63;

// level[c] becomes the mean exponent of block c over A's first 128 rows, less that of block 0.
DEVICE void find_levels(int* level, const uint8_t* a_scale, int m, int k) {
  const int lane = threadIdx.x % 32, k_tiles = ceil_div(k, 128);
  for (int tile = threadIdx.x / 32; tile < k_tiles; tile += WARPS) {
    const Words<uint4> rows{reinterpret_cast<const uint4*>(a_scale)[32 * tile + lane]};
    uint32_t even = 0, odd = 0;  // two sums of 16 bits each
#pragma unroll
    for (int i = 0; i < 4; i++)
      if (lane + 32 * i < m)
        even += rows.word[i] & 0x00ff00ffu, odd += rows.word[i] >> 8 & 0x00ff00ffu;
    even = __reduce_add_sync(FULL_WARP, even), odd = __reduce_add_sync(FULL_WARP, odd);
    if (lane < 4) level[4 * tile + lane] = (lane % 2 ? odd : even) >> lane / 2 * 16 & 0xffff;
  }
  __syncthreads();
  const int first = level[0];
  __syncthreads();
  for (int c = threadIdx.x; c < 4 * k_tiles; c += THREADS)
    level[c] = __float2int_rn(float(level[c] - first) / min(m, 128));
  __syncthreads();
}

struct Rounded {
  uint32_t four;
  float loss;
};

// Four values divided by 2^shift, where some are zero or NaN or become subnormal.
__device__ __noinline__ Rounded round_down_to_subnormals(uint32_t four, int shift) {
  Rounded result{four & SIGNS, 0};
  const float divisor = __int_as_float((127 - min(shift, 100)) << 23);
#pragma unroll
  for (int byte = 0; byte < 32; byte += 8) {
    uint32_t magnitude = four >> byte & 0x7f;
    if (magnitude == E4M3_NAN) result.loss = INFINITY;
    // An fp32 with these exponent and mantissa bits is the e4m3 value times 2⁻¹²⁰.
    const float in_last_places = __uint_as_float(magnitude << 20) * 0x1p120f * 512 * divisor;
    if (in_last_places < 8) {
      magnitude = __float2int_rn(in_last_places);
      result.loss += fabsf(in_last_places - magnitude) / 512;
    } else {
      magnitude -= 8 * shift;
    }
    result.four |= magnitude << byte;
  }
  return result;
}

struct RowCensus {
  float loss = 0;
  uint32_t large = 0, any_bits = 0;
};

DEVICE uint4 fold_piece(uint4 values, int shift, RowCensus& census) {
  Words<uint4> w{values};
  const uint32_t lowering = 8 * min(shift, 15) * ONES;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    // Adding to seven-bit magnitudes carries into the sign's place: four comparisons at once.
    const uint32_t magnitudes = w.word[i] & ~SIGNS;
    const uint32_t stays_normal = magnitudes + (SIGNS - 8 * ONES - lowering),
                   is_nan = magnitudes + ONES;
    if ((stays_normal & ~is_nan & SIGNS) == SIGNS) {
      w.word[i] -= lowering;
    } else if (magnitudes) {
      const Rounded rounded = round_down_to_subnormals(w.word[i], shift);
      w.word[i] = rounded.four, census.loss += rounded.loss;
    }
    census.any_bits |= magnitudes;
    census.large += __popc(((w.word[i] & ~SIGNS) + (0x80 - E4M3_SIXTEEN) * ONES) & SIGNS);
  }
  return w.value;
}

// Folds one row into row `place` of `tiles`, and returns its factor, or NaN to refuse it.
DEVICE float fold_row(const uint8_t* values, const uint8_t* scale, uint8_t* tiles, int place, int k,
                      const int* level, int level_sign) {
  const int lane = threadIdx.x % 32, k_tiles = ceil_div(k, 128);
  const auto exponent = [&](int stored, int block) {
    return stored - 127 + level_sign * level[block];
  };
  RowCensus census;

  int top = -1024;
  for (int tile = lane; tile < k_tiles; tile += 32) {
    const uint32_t four =
        __ldg(reinterpret_cast<const uint32_t*>(scale + scale_block_offset(4 * tile)));
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if ((4 * tile + i) * BLOCK >= k) break;
      const int stored = four >> 8 * i & 0xff;
      top = max(top, exponent(stored, 4 * tile + i));
      if (stored == 255) census.loss = INFINITY;
    }
  }
  top = warp_max(top);

  tiles += place_in_tile(place, lane % 8);
  for (int first = 16 * lane; first < 128 * k_tiles; first += 512 * UNROLL) {
    uint4 piece[UNROLL];
    int stored[UNROLL];
#pragma unroll
    for (int i = 0; i < UNROLL; i++) {
      const int at = min(first + 512 * i, k - 16);
      piece[i] = __ldcs(reinterpret_cast<const uint4*>(values + at));
      stored[i] = __ldg(scale + scale_block_offset(at / BLOCK));
    }
#pragma unroll
    for (int i = 0; i < UNROLL; i++) {
      const int at = first + 512 * i;
      if (at >= 128 * k_tiles) break;
      *reinterpret_cast<uint4*>(tiles + int64_t(at / 128) * FOLDED_TILE_BYTES) =
          at < k ? fold_piece(piece[i], top - exponent(stored[i], at / BLOCK), census)
                 : make_uint4(0, 0, 0, 0);
    }
  }

  const bool little_lost = warp_sum(census.loss) <= sqrtf(k) / 7168;
  const bool mostly_large = __reduce_add_sync(FULL_WARP, census.large) >= k / 8 * 5;
  if (!__any_sync(FULL_WARP, census.any_bits)) return little_lost ? 0 : NAN;
  return little_lost && mostly_large && abs(top) <= EXPONENT_LIMIT
             ? __int_as_float((127 + top) << 23)
             : NAN;
}

// `tiles` and `factors` hold A's rows, padded to `padded_m`, and then B's.
extern "C" __global__ void __launch_bounds__(THREADS)
    fold(const uint8_t* a, const uint8_t* b, const uint8_t* a_scale, const uint8_t* b_scale,
         uint8_t* tiles, float* factors, int* refusals, int m, int padded_m, int n, int k) {
  let_next_kernel_start();
  const int lane = threadIdx.x % 32, first_job = blockIdx.x * WARPS + threadIdx.x / 32;
  // Gets memory going during the two steps that need only scales.
  const auto prefetch = [&](int job) {
    if (job >= m + n || 128 * lane >= k) return;
    prefetch_l2((job < m ? a + int64_t(job) * k : b + int64_t(job - m) * k) + 128 * lane);
    prefetch_l2(
        (job < m ? a_scale + scale_row_offset(job, k) : b_scale + scale_row_offset(job - m, k)) +
        scale_block_offset(4 * lane));
  };
  prefetch(first_job);

  DYNAMIC_SHARED(shared);
  int* level = reinterpret_cast<int*>(shared);
  find_levels(level, a_scale, m, k);

  bool refused = false;
  for (int job = first_job; job < m + n; job += gridDim.x * WARPS) {
    prefetch(job + gridDim.x * WARPS);
    const bool of_a = job < m;
    const int row = of_a ? job : job - m, slot = of_a ? row : padded_m + row;
    // Among 32 columns of B, 8t + 2j + e goes to place 8j + 2t + e. The thread of fp8_gemm.cu that
    // gets places 2t and 2t + 1 of every 8 then holds 8 neighbouring columns: one 16-byte store.
    const int place = of_a ? row % 128 : (row & 0x61) | (row & 0x18) >> 2 | (row & 0x06) << 2;
    const float factor = fold_row(
        (of_a ? a : b) + int64_t(row) * k, (of_a ? a_scale : b_scale) + scale_row_offset(row, k),
        tiles + int64_t(slot / FOLDED_ROWS) * ceil_div(k, 128) * FOLDED_TILE_BYTES, place, k, level,
        of_a ? -1 : 1);
    if (lane == 0) factors[slot] = factor;
    refused |= factor != factor;
  }
  refused = __syncthreads_or(refused);
  if (threadIdx.x == 0) refusals[blockIdx.x] = refused;
}
