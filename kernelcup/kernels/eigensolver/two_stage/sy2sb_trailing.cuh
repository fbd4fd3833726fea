// One pass over the trailing matrix: A ← A − V·Wᵀ − W·Vᵀ for the last panel, and Y = A·V for the
// new one. BLAS: syr2k and symm.
//
// The lower triangle is kept in tiles of 128 rows (a strip) by 32 columns, in the order of mma's
// accumulators. A strip runs to the end of its diagonal square. The tiles that are left are dealt
// out in even runs, and a warp takes 16 rows of each. A run sums its rows of Y in registers. Each
// tile left of the square also gives a term of Y for its mirror image.
//
// Operands are split in two fp16 halves, and a product is three on the tensor cores.
#pragma once
#include "async.cuh"
#include "coherent.cuh"
#include "half.cuh"
#include "hints.cuh"
#include "mma.cuh"
#include "sy2sb_blocks.cuh"

constexpr int STRIP = 4;              // blocks
constexpr float LOW_SCALE = 0x1p11f;  // keeps low halves clear of underflow

// A block as high and low halves, side by side in swizzled rows.
struct SplitBlock {
  uint4 chunks[BAND][8];

  DEVICE uint4& at(int row, int chunk) { return chunks[row][chunk ^ row % 8]; }
  // This lane's row, for ldmatrix, of the 16×16 square at (16·i, 16·j). Low halves are at j + 2.
  // The quarters come column by column, or ACROSS.
  template <bool ACROSS = false>
  DEVICE uint4* square(int i, int j) {
    const int odd = threadIdx.x / 8 % 2, late = threadIdx.x / 16 % 2;
    return &at(16 * i + 8 * (ACROSS ? late : odd) + threadIdx.x % 8, 2 * j + (ACROSS ? odd : late));
  }
};

// A block in fp32, as each thread's Fragment, or as the accumulators of two of a strip's warps.
struct PackedBlock {
  float4 of_thread[THREADS];

  DEVICE float4& of_warp(int strip_warp, int j) {
    return of_thread[(strip_warp % 2 * 4 + j) * 32 + threadIdx.x % 32];
  }
};

typedef PackedBlock Tile[STRIP];

struct TrailingShared {
  SplitBlock columns[2][3], new_v[STRIP];
  SplitBlock rows[2][STRIP];  // V and W as a run starts, then the tiles by turns
};

DEVICE void split_with_scaled_low(float first, float second, uint32_t& high, uint32_t& low) {
  high = pack_half2(first, second);
  const float2 kept = unpack_half2(high);
  low = pack_half2((first - kept.x) * LOW_SCALE, (second - kept.y) * LOW_SCALE);
}

DEVICE void write_split(SplitBlock& block, const Fragment<float>& x) {
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    uint32_t* high = &block.at(row_of(i), column_of(i) / 8).x + threadIdx.x % 4;
    uint32_t* low = &block.at(row_of(i), column_of(i) / 8 + 4).x + threadIdx.x % 4;
    split_with_scaled_low(x.at[i], x.at[i + 1], *high, *low);
  }
}

// The tensor cores truncate, so the small terms have sums of their own.
struct SplitSums {
  float large[4] = {}, small[4] = {};

  DEVICE float operator[](int i) const { return fmaf(small[i], 1 / LOW_SCALE, large[i]); }
};

struct SplitSquare {
  uint32_t high[4], low[4];
};

// sums[0] and sums[1] += a · b
DEVICE void add_product(SplitSums* sums, const SplitSquare& a, const SplitSquare& b) {
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    const int term = i / 2, side = i % 2;
    const uint32_t* right = (term == 2 ? b.low : b.high) + 2 * side;
    mma_f16(term == 1 ? sums[side].large : sums[side].small, term == 0 ? a.low : a.high, right[0],
            right[1]);
  }
}

enum Operand { LEFT, LEFT_TRANSPOSED, RIGHT, RIGHT_TRANSPOSED };

template <Operand AS>
DEVICE SplitSquare load_square(SplitBlock& block, int i, int j) {
  constexpr bool ACROSS = AS == LEFT_TRANSPOSED || AS == RIGHT_TRANSPOSED;
  SplitSquare x;
  if (AS == LEFT_TRANSPOSED || AS == RIGHT) {
    ldmatrix_trans(x.high, block.square<ACROSS>(i, j));
    ldmatrix_trans(x.low, block.square<ACROSS>(i, j + 2));
  } else {
    ldmatrix(x.high, block.square<ACROSS>(i, j));
    ldmatrix(x.low, block.square<ACROSS>(i, j + 2));
  }
  return x;
}

DEVICE void copy_block(SplitBlock& shared, const SplitBlock& global) {
  cp_async16(&shared.chunks[threadIdx.x / 8][threadIdx.x % 8],
             &global.chunks[threadIdx.x / 8][threadIdx.x % 8]);
}

DEVICE int tile_index(int strip, int column) { return STRIP / 2 * strip * (strip + 1) + column; }

// The tiles from block `first` on, strip by strip, and which CTA has which. A gap between strips
// makes up for the time that it takes to start on another.
struct Schedule {
  static constexpr int GAP = 2;
  int first, blocks, strips, count, run;

  DEVICE Schedule(int first, int blocks)
      : first(first), blocks(blocks), strips((blocks + STRIP - 1) / STRIP) {
    count = start(strips - 1) + blocks - first;
    run = (count + gridDim.x - 1) / gridDim.x;
  }

  DEVICE int start(int strip) const {
    const int top = first / STRIP;
    return tile_index(strip, 0) - tile_index(top, 0) + (GAP - first) * (strip - top);
  }
  DEVICE int end(int strip) const { return min(start(strip + 1) - GAP, count); }

  // Of a strip's Y. Those from the strips below come first, then one from each run.
  DEVICE int term_of(int cta, int strip) const {
    return strips - 1 - strip + cta - start(strip) / run;
  }
  DEVICE int terms(int strip) const { return term_of((end(strip) - 1) / run, strip) + 1; }

  // The first that has tiles for this CTA or a later one.
  DEVICE int own_strip() const {
    int strip = first / STRIP;
    for (uint32_t passed = FULL_WARP; passed == FULL_WARP; strip += __popc(passed)) {
      const int tried = strip + threadIdx.x % 32;
      passed = __ballot_sync(FULL_WARP, tried < strips && end(tried) <= blockIdx.x * run);
    }
    return strip;
  }
};

FOR_EACH_BLOCK float4 sum_terms(const PackedBlock* terms, int count) {
  constexpr int AT_ONCE = 32;
  float4 sum = {};
#pragma unroll 1
  for (; count > 0; count -= AT_ONCE, terms += AT_ONCE) {
    float4 loaded[AT_ONCE] = {};
#pragma unroll
    for (int j = 0; j < AT_ONCE; ++j)
      if (j < count) loaded[j] = load_l2(&terms[j].of_thread[threadIdx.x]);
#pragma unroll
    for (const float4& x : loaded) sum.x += x.x, sum.y += x.y, sum.z += x.z, sum.w += x.w;
  }
  return sum;
}

struct Trailing {
  Tile* tiles;
  PackedBlock* terms;  // [block, most_terms], of Y
  int most_terms;

  DEVICE Fragment<float> load_block(int i, int j) const {
    const float4 x = load_l2(&tiles[tile_index(i / STRIP, j)][i % STRIP].of_thread[threadIdx.x]);
    return {{x.x, x.y, x.z, x.w}};
  }

  // Block i of the last pass's Y.
  DEVICE Fragment<float> load_y(int i, int count) const {
    const float4 x = sum_terms(terms + i * most_terms, count);
    return {{x.x, x.y, x.z, x.w}};
  }

  DEVICE void pass(TrailingShared& shared, const Schedule& schedule, int strip, const SplitBlock* v,
                   const SplitBlock* w, const SplitBlock* new_v) const {
    const int own = blockIdx.x * schedule.run;
    for (; strip < schedule.strips && schedule.start(strip) < own + schedule.run; ++strip) {
      const int start = schedule.start(strip), offset = schedule.first - start;
      const int stop = min(own + schedule.run, schedule.end(strip));
      take_run(shared, schedule, strip, max(own, start) + offset, stop + offset, v, w, new_v);
    }
  }

  DEVICE void take_run(TrailingShared& shared, const Schedule& schedule, int strip, int first,
                       int stop, const SplitBlock* v, const SplitBlock* w,
                       const SplitBlock* new_v) const {
    const int warp = warp_index(), lane = threadIdx.x % 32;
    float4 next[BAND / 8];
    const auto fetch = [&](int column) {
      copy_block(shared.columns[column % 2][0], w[column]);
      copy_block(shared.columns[column % 2][1], v[column]);
      copy_block(shared.columns[column % 2][2], new_v[column]);
      cp_async_commit();
#pragma unroll
      for (int j = 0; j < BAND / 8; ++j)
        next[j] = load_l2(&tiles[tile_index(strip, column)][warp / 2].of_warp(warp, j));
    };
#pragma unroll
    for (int i = 0; i < STRIP; ++i) {
      copy_block(shared.rows[0][i], v[STRIP * strip + i]);
      copy_block(shared.rows[1][i], w[STRIP * strip + i]);
      copy_block(shared.new_v[i], new_v[STRIP * strip + i]);
    }
    fetch(first);
    const int own_term = schedule.term_of(blockIdx.x, strip);
    cp_async_wait();
    __syncthreads();

    SplitSquare left[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      left[i / 2][i % 2] = load_square<LEFT>(shared.rows[i / 2][warp / 2], warp % 2, i % 2);
    uint32_t right[2 * STRIP][4];  // eight columns of the strip's new V: high halves, then low
#pragma unroll
    for (int k = 0; k < 2 * STRIP; ++k)
      ldmatrix_trans(right[k],
                     &shared.new_v[k / 2].at(k % 2 * 16 + lane % 16, warp % 4 + lane / 16 * 4));

    float y[BAND / 8][4] = {};
#pragma unroll 1
    for (int column = first; column < stop; ++column) {
      float4 a[BAND / 8] = {next[0], next[1], next[2], next[3]};
      if (column + 1 < stop) fetch(column + 1);
      SplitBlock(&operands)[3] = shared.columns[column % 2];
      SplitSums update[BAND / 8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int factor = i / 4, k = i / 2 % 2, j = i % 2;
        add_product(update + 2 * j, left[factor][k],
                    load_square<RIGHT_TRANSPOSED>(operands[factor], j, k));
      }
      SplitSquare halves[2];
#pragma unroll
      for (int j = 0; j < BAND / 8; ++j) {
        const float4 x = {a[j].x - update[j][0], a[j].y - update[j][1], a[j].z - update[j][2],
                          a[j].w - update[j][3]};
        tiles[tile_index(strip, column)][warp / 2].of_warp(warp, j) = x;
        SplitSquare& square = halves[j / 2];
        split_with_scaled_low(x.x, x.y, square.high[j % 2 * 2], square.low[j % 2 * 2]);
        split_with_scaled_low(x.z, x.w, square.high[j % 2 * 2 + 1], square.low[j % 2 * 2 + 1]);
      }
      SplitBlock(&tile)[STRIP] = shared.rows[column % 2];
      SplitSums product[BAND / 8];
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        stmatrix(tile[warp / 2].square(warp % 2, k), halves[k].high);
        stmatrix(tile[warp / 2].square(warp % 2, k + 2), halves[k].low);
#pragma unroll
        for (int j = 0; j < 2; ++j)
          add_product(product + 2 * j, halves[k], load_square<RIGHT>(operands[2], k, j));
      }
#pragma unroll
      for (int i = 0; i < 16; ++i) y[i / 4][i % 4] += product[i / 4][i % 4];
      cp_async_wait();
      __syncthreads();
      if (column < STRIP * strip)
        mirror(tile, right, terms[column * most_terms + strip - 1 - column / STRIP]);
    }
    PackedBlock& term = terms[(STRIP * strip + warp / 2) * most_terms + own_term];
#pragma unroll
    for (int j = 0; j < BAND / 8; ++j) term.of_warp(warp, j) = {y[j][0], y[j][1], y[j][2], y[j][3]};
    __syncthreads();
  }

  // term = tileᵀ·V. A warp takes 16 rows and 8 columns of it.
  DEVICE static void mirror(SplitBlock (&tile)[STRIP], const uint32_t (&right)[2 * STRIP][4],
                            PackedBlock& term) {
    const int warp = threadIdx.x / 32;
    SplitSums sums[2];
#pragma unroll
    for (int k = 0; k < 2 * STRIP; ++k) {
      const SplitSquare x = load_square<LEFT_TRANSPOSED>(tile[k / 2], k % 2, warp / 4);
      mma_f16(sums[0].small, x.low, right[k][0], right[k][1]);
      mma_f16(sums[k % 2].large, x.high, right[k][0], right[k][1]);
      mma_f16(sums[1].small, x.high, right[k][2], right[k][3]);
    }
    term.of_thread[threadIdx.x] = {sums[0][0] + sums[1][0], sums[0][1] + sums[1][1],
                                   sums[0][2] + sums[1][2], sums[0][3] + sums[1][3]};
  }
};
