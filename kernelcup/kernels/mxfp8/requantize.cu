// Requantises A and B from a scale per block to a scale per row, for sm90_fp8_gemm.cu, and checks
// that little is lost.
//
//   a, b              in   e4m3 [m, k] and Bᵀ [n, k]
//   a_scale, b_scale  in   their swizzled scales
//   tiles, factors    out  e4m3 tiles and row scales: A's rows, padded to `padded_m`, then Bᵀ's
//   lossy             out  [blocks of the grid] whether one of the block's rows fails the check
//
// A warp takes a row, finds its largest scale, and lowers every value's exponent by its block's
// distance from that: one subtraction for four bytes. This is exact until a value becomes
// subnormal. What the few such values lose is added up as the row's `loss`.
//
// The bound. Let at least 5/8 of a row of A and of a column of B be 16 or more afterwards. Then a
// quarter of their products are 256 or more, so √(Σa²b²) ≥ 128√K. Requantising moves their sum by
// at most 448·(loss of A + loss of B), which is under 2⁻¹⁰√(Σa²b²) if each loss is under √K/7168. A
// row that is all zeros is exact. Any other row, or a NaN, fails. The tensor cores' own rounding
// comes on top, and has no such bound.
//
// A factor may move between block c of A and block c of B without changing the product, as in
// SmoothQuant. Each thread block first works out the same such factors, `level`, which even out the
// mean scale of A's first rows along K.
#include "async.cuh"
#include "tiles.cuh"
#include "warp.cuh"

constexpr int THREADS = 1024, WARPS = THREADS / 32, UNROLL = 4;
constexpr uint32_t ONES = 0x01010101u, SIGNS = 0x80808080u;
constexpr int E4M3_SIXTEEN = 0x58, E4M3_NAN = 0x7f;
// Keeps the product of a row's factor and a column's a normal fp32.
constexpr int EXPONENT_LIMIT = 63;

// The sum over A's first 128 rows of the exponents of block 4·tile + lane mod 4.
DEVICE int exponent_sum(const uint8_t* a_scale, int tile, int m) {
  const int lane = threadIdx.x % 32;
  const Words<uint4> rows{__ldg(reinterpret_cast<const uint4*>(a_scale) + 32 * tile + lane)};
  uint32_t even = 0, odd = 0;  // two sums of 16 bits each
#pragma unroll
  for (int i = 0; i < 4; i++)
    if (lane + 32 * i < m)
      even += rows.word[i] & 0x00ff00ffu, odd += rows.word[i] >> 8 & 0x00ff00ffu;
  even = __reduce_add_sync(FULL_WARP, even), odd = __reduce_add_sync(FULL_WARP, odd);
  return (lane % 2 ? odd : even) >> (lane & 2) * 8 & 0xffff;
}

// level[c] becomes the mean exponent of block c, less that of block 0.
DEVICE void find_levels(int* level, const uint8_t* a_scale, int m, int k) {
  const int lane = threadIdx.x % 32, first = __shfl_sync(FULL_WARP, exponent_sum(a_scale, 0, m), 0);
#pragma unroll 1
  for (int tile = threadIdx.x / 32; tile < ceil_div(k, 128); tile += WARPS) {
    const float mean = __fdividef(exponent_sum(a_scale, tile, m) - first, min(m, 128));
    if (lane < 4) level[4 * tile + lane] = __float2int_rn(mean);
  }
  __syncthreads();
}

// Four values divided by 2^shift, where some are zero or NaN or become subnormal.
DEVICE uint32_t round_to_subnormals(uint32_t four, int shift, float& loss) {
  uint32_t result = four & SIGNS;
  const float divisor = __int_as_float((127 + 9 - min(shift, 100)) << 23);
#pragma unroll
  for (int byte = 0; byte < 32; byte += 8) {
    const uint32_t magnitude = four >> byte & 0x7f;
    // An fp32 with these exponent and mantissa bits is the e4m3 value times 2⁻¹²⁰.
    const float in_last_places = __uint_as_float(magnitude << 20) * 0x1p120f * divisor;
    const float rounded = in_last_places + 0x1p23f;  // an integer, in the low bits
    const bool subnormal = in_last_places < 8;
    loss += magnitude == E4M3_NAN ? INFINITY
            : subnormal           ? fabsf(rounded - 0x1p23f - in_last_places) / 512
                                  : 0;
    result |= (subnormal ? __float_as_uint(rounded) & 15 : magnitude - 8 * shift) << byte;
  }
  return result;
}

struct RowStats {
  float loss = 0;
  uint32_t large = 0, any_bits = 0;
};

DEVICE float loss_limit(int k) { return approx_sqrt(k) * (1.0f / 7168); }

DEVICE uint4 requantize_piece(uint4 values, int shift, RowStats& stats, float limit) {
  // Adding to seven-bit magnitudes carries into the sign's place: four comparisons at once.
  const uint32_t lowering = 8 * min(shift, 15) * ONES;
  const uint32_t to_normal = SIGNS - 8 * ONES - lowering;
  const uint32_t to_large = max(0x80 - E4M3_SIXTEEN - 8 * shift, 0) * ONES;
  const auto stay_normal = [&](uint32_t four) {
    const uint32_t magnitudes = four & ~SIGNS, nan = magnitudes + ONES;
    return (magnitudes + to_normal) & ~nan & SIGNS;
  };
  const Words<uint4> w{values};
  uint32_t normal = SIGNS, large = 0;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    normal &= stay_normal(w.word[i]);
    large += (((w.word[i] & ~SIGNS) + to_large) & SIGNS) >> i;
    stats.any_bits |= w.word[i];
  }
  stats.large += __popc(large);
  if (normal == SIGNS || stats.loss > limit)  // past the limit, nothing will read the result
    return make_uint4(values.x - lowering, values.y - lowering, values.z - lowering,
                      values.w - lowering);
  // The words rotate, so that one copy of the rare path serves all four.
#pragma unroll 1
  for (int i = 0; i < 4; i++) {
    const uint32_t shifted = stay_normal(values.x) == SIGNS
                                 ? values.x - lowering
                                 : round_to_subnormals(values.x, shift, stats.loss);
    values = make_uint4(values.y, values.z, values.w, shifted);
  }
  return values;
}

// A row's factor, or NaN to reject it. The whole warp calls this.
DEVICE float row_scale(RowStats stats, int top, int k) {
  const bool little_lost = warp_sum(stats.loss) <= loss_limit(k);
  const bool mostly_large = __reduce_add_sync(FULL_WARP, stats.large) >= k / 8 * 5;
  if (!__any_sync(FULL_WARP, stats.any_bits & ~SIGNS)) return little_lost ? 0 : NAN;
  const bool in_range = abs(top - 127) <= EXPONENT_LIMIT;
  return little_lost && mostly_large && in_range ? __int_as_float(top << 23) : NAN;
}

// The largest levelled exponent of a row. The whole warp calls this.
DEVICE int top_exponent(const uint8_t* scale, const int* level, int sign, int k, RowStats& stats) {
  int top = -1024;
#pragma unroll 1
  for (int tile = threadIdx.x % 32; 128 * tile < k; tile += 32) {
    const uint32_t four = __ldg(reinterpret_cast<const uint32_t*>(scale + tile * SCALE_TILE_BYTES));
    const Words<int4> levels{reinterpret_cast<const int4*>(level)[tile]};
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int stored = four >> 8 * i & 0xff;
      const bool inside = 128 * tile + BLOCK * i < k;
      top = inside ? max(top, stored + sign * int(levels.word[i])) : top;
      stats.loss = inside && stored == 255 ? INFINITY : stats.loss;
    }
  }
  return __reduce_max_sync(FULL_WARP, top);
}

struct Row {
  const uint8_t *values, *scale;
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    requantize(const uint8_t* a, const uint8_t* b, const uint8_t* a_scale, const uint8_t* b_scale,
               uint8_t* tiles, float* factors, int* lossy, int m, int padded_m, int n, int k) {
  let_next_kernel_start();
  const int lane = threadIdx.x % 32, padded_k = 128 * ceil_div(k, 128);
  const int share = ceil_div(m + n, gridDim.x), end = min(m + n, int(blockIdx.x + 1) * share);
  const auto row_of = [&](int index) {
    const int row = index < m ? index : index - m;
    return Row{(index < m ? a : b) + int64_t(row) * k,
               (index < m ? a_scale : b_scale) + scale_row_offset(row, k)};
  };

  // A register is reloaded as soon as it is used, from the next row once this one is done.
  uint4 piece[UNROLL];
  int stored[UNROLL];
  const auto load = [&](int i, Row row, int start, int limit) {
    if (start + 512 * i + 16 * lane >= limit) return;
    stored[i] = __ldg(row.scale + 4 * start + scale_block_offset(lane / 2) + 4 * 512 * i);
    piece[i] = load_once(row.values + start + 16 * lane + 512 * i);
  };
  // The scales go first, or they would queue behind all the values.
  const auto prefetch_scales = [&](const uint8_t* scale, int first_byte) {
    if (first_byte < 4 * padded_k) prefetch_l2(scale + first_byte);
  };

  int index = blockIdx.x * share + threadIdx.x / 32;
  Row row = row_of(min(index, m + n - 1));
  prefetch_scales(a_scale, 32 * threadIdx.x);
  prefetch_scales(row.scale, SCALE_TILE_BYTES * lane);
#pragma unroll
  for (int i = 0; i < UNROLL; i++) load(i, row, 0, index < end ? k : 0);

  DYNAMIC_SHARED(shared);
  int* level = reinterpret_cast<int*>(shared);
  find_levels(level, a_scale, m, k);

  bool is_lossy = false;
  for (; index < end && !is_lossy; index += WARPS) {
    const int sign = index < m ? -1 : 1, slot = index < m ? index : index - m + padded_m;
    // Among 32 columns of B, 8t + 2j + e goes to place 8j + 2t + e. The thread of sm90_fp8_gemm.cu
    // that gets places 2t and 2t + 1 of every 8 then holds 8 neighbouring columns: one 16-byte
    // store.
    const int place =
        index < m ? slot % 128 : (slot & 0x61) | (slot & 0x18) >> 2 | (slot & 0x06) << 2;
    uint8_t* target = tiles + int64_t(slot / FP8_TILE_ROWS) * FP8_TILE_ROWS * padded_k +
                      lane / 8 * FP8_TILE_BYTES + place_in_tile(place, lane % 8);
    RowStats stats;
    const int top = top_exponent(row.scale, level, sign, k, stats);

#pragma unroll 1
    for (int start = 0; start < padded_k; start += 512 * UNROLL) {
      int next = start + 512 * UNROLL, limit = k;
      if (next >= padded_k) {
        row = row_of(min(index + WARPS, m + n - 1)), next = 0, limit = index + WARPS < end ? k : 0;
        prefetch_scales(row.scale, SCALE_TILE_BYTES * lane);
      }
#pragma unroll
      for (int i = 0; i < UNROLL; i++) {
        const int at = start + 512 * i + 16 * lane;
        uint4 shifted = make_uint4(0, 0, 0, 0);
        if (at < k)
          shifted = requantize_piece(
              piece[i], top - stored[i] - sign * level[start / BLOCK + 16 * i + lane / 2], stats,
              loss_limit(k));
        load(i, row, next, limit);
        if (at < padded_k)
          *reinterpret_cast<uint4*>(target + FP8_TILE_ROWS * (start + 512 * i)) = shifted;
      }
    }
    const float factor = row_scale(stats, top, k);
    if (lane == 0) factors[slot] = factor;
    is_lossy |= factor != factor;
  }
  is_lossy = __syncthreads_or(is_lossy);
  if (threadIdx.x == 0) lossy[blockIdx.x] = is_lossy;
}
