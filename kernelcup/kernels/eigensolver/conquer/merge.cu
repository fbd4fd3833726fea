// Applies one level's recipe to the vectors: new = mixing · blockdiag(left, right).
//
// A warpgroup takes a strip of COMPONENTS components from one half of one block of the matrix, so
// it meets no zero block, and walks down tiles of 64 new vectors. The mixing matrix is never
// stored: an entry costs a reciprocal and four other instructions, and is made in registers as
// wgmma's left operand. The old vectors are gathered into a ring of stages, live ones first, and a
// tile visits only the stages that it has a share of. So deflation saves products too.
//
// Each lane writes 16 bytes straight from its sums, which transposes every 32 components as a 4×4
// array of pairs. Two merges undo each other, and the leaves see to an odd one.
#include "approximate.cuh"
#include "recipe.cuh"
#include "warp.cuh"
#include "wgmma.cuh"

#ifndef COMPONENTS
#define COMPONENTS 128
#define STAGES 3
#define SPLIT 0
#define OUTPUT 0
#endif

// Split vectors are a high and a low fp16 half, and take three products.
enum { ROUNDED_OUTPUT, SPLIT_OUTPUT, FLOAT_OUTPUT };
constexpr int HALVES = SPLIT ? 2 : 1, DEPTH = 64 / HALVES, PANELS = COMPONENTS / 64;
constexpr int THREADS = 128, TILE = 64;
// The sums leave room for two to five blocks on an SM, and the stages must too.
constexpr int RESIDENT = COMPONENTS == 256 ? 3 - SPLIT : COMPONENTS == 128 ? 4 : 5;

struct Stage {
  uint4 chunk[HALVES][PANELS][DEPTH][8];
};

// The recipe's entries for the old vectors of this half, in shared memory.
struct Ingredients {
  real* pole;
  float* numerator;
  uint32_t* source;  // in elements from the block's first vector
};

// Which old vectors of this half a tile of new ones draws on.
struct Reach {
  int size, live;            // of the new vectors
  int own_size, own_live;    // of the old ones in this half
  int deflated_before;       // in the other half, if that is the left

  // The first and the end step, of DEPTH old vectors each.
  DEVICE int2 steps(int tile) const {
    const int first = tile * TILE, end = min(first + TILE, size);
    const int from = first < live ? 0 : own_live + max(first - live - deflated_before, 0);
    const int to = min(own_live + max(end - live - deflated_before, 0), own_size);
    const bool any = from < to && (first < live || to > own_live);
    return any ? make_int2(from / DEPTH, (to + DEPTH - 1) / DEPTH) : make_int2(0, 0);
  }
};

DEVICE Reach read_recipe(Ingredients ingredients, int* counts, const real* recipe, int padded,
                         int size, int half, int side) {
  int count = 0;  // of live vectors: this half's, and above them the other half's
#pragma unroll (COMPONENTS == 256 ? 2 : 1)
  for (int k = threadIdx.x; k < half; k += THREADS) {
    // Beyond the matrix, a repeat of the last entry keeps the products finite.
    const int own = min(side + k, size - 1), other = min((half ^ side) + k, size - 1);
    const real pole = __ldcg(recipe + OLD_POLE * padded + own);
    const real other_pole = __ldcg(recipe + OLD_POLE * padded + other);
    const float numerator = __ldcg(recipe + OLD_NUMERATOR * padded + own);
    const int source = __ldcg(recipe + OLD_SOURCE * padded + own);
    const bool inside = side + k < size, other_inside = (half ^ side) + k < size;
    count += (inside && pole < DEFLATED) + ((other_inside && other_pole < DEFLATED) << 16);
    ingredients.pole[k] = pole;
    ingredients.numerator[k] = inside ? numerator * STORED_SCALE : 0;
    ingredients.source[k] = source * half;
  }
  count = warp_sum(count);
  if (threadIdx.x % 32 == 0) counts[threadIdx.x / 32] = count;
  __syncthreads();
  count = counts[0] + counts[1] + counts[2] + counts[3];
  const int own = count & 0xffff, other = count >> 16;
  return {size, own + other, min(half, size - side), own, side ? half - other : 0};
}

// A lane's four entries of a product's 16 are neighbours in the recipe, so the rows are permuted.
DEVICE void gather(Stage& stage, const uint16_t* old, int plane, const uint32_t* source) {
#pragma unroll
  for (int first = 0; first < DEPTH; first += THREADS / 8) {
    const int row = first + threadIdx.x / 8, chunk = threadIdx.x % 8;
    const int entry = (row & ~14) | (row & 6) << 1 | (row & 8) >> 2;
    const uint16_t* from = old + (source[entry] + 8 * chunk);
#pragma unroll
    for (int part = 0; part < HALVES; ++part)
#pragma unroll
      for (int panel = 0; panel < PANELS; ++panel)
        cp_async16(&stage.chunk[part][panel][row][chunk ^ row % 8],
                   from + part * plane + 64 * panel);
  }
}

struct Row {
  real origin;
  float slope, offset;
  int place;  // in the output
};

DEVICE void multiply(float (&sums)[PANELS][32], const Stage& stage, const Row (&rows)[2],
                     const real* pole, const float* numerator) {
  uint32_t high[DEPTH / 16][4], low[DEPTH / 16][4];
#pragma unroll
  for (int k = 0; k < DEPTH / 16; ++k) {
    const Chunk<4> poles = load_chunk<4>(pole + 16 * k + threadIdx.x % 4 * 4);
    const Chunk<4, float> numerators = load_chunk<4>(numerator + 16 * k + threadIdx.x % 4 * 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Row& row = rows[i % 2];
      const auto share = [&](int j) {
        const float distance = poles.at[j] - row.origin;
        return numerators.at[j] * approx_rcp(fmaf(distance, row.slope, row.offset));
      };
      const float x = share(i / 2 * 2), y = share(i / 2 * 2 + 1);
      high[k][i] = pack_half2(x, y);
      if (SPLIT) low[k][i] = low_half2(x, y, high[k][i]);
    }
    wgmma_fence();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      const uint64_t old_high = tile_descriptor(stage.chunk[0][panel][16 * k]);
      if (SPLIT) {
        wgmma_f16_trans(sums[panel], high[k], old_high + sizeof stage.chunk[0] / 16);
        wgmma_f16_trans(sums[panel], low[k], old_high);
      }
      wgmma_f16_trans(sums[panel], high[k], old_high);
    }
    wgmma_commit();
  }
  wgmma_wait();
#pragma unroll
  for (int panel = 0; panel < PANELS; ++panel) pin_registers(sums[panel]);
}

DEVICE void store_eight(const float (&x)[8], void* vectors, int64_t at, int plane) {
  if (OUTPUT == FLOAT_OUTPUT) {
    float4* to = reinterpret_cast<float4*>(static_cast<float*>(vectors) + at);
    to[0] = make_float4(x[0], x[1], x[2], x[3]);
    to[1] = make_float4(x[4], x[5], x[6], x[7]);
    return;
  }
  store_halves<OUTPUT == SPLIT_OUTPUT>(x, static_cast<uint16_t*>(vectors) + at, plane);
}

// old: [matrix, HALVES, padded, half]. vectors: [matrix, halves, padded, width], a vector to a row.
// `ranks` is null except in the last merge, which sorts, drops the scale and zeroes the padding.
// 2^log_slices thread blocks share the tiles of one strip of components.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
merge(const uint16_t* old, void* vectors, const real* recipe, int recipe_stride, const int* ranks,
      int n, int padded, int half, int width, int log_slices, int from_row, int row_count) {
  __shared__ int counts[THREADS / 32];
  DYNAMIC_SHARED(memory);
  Stage* stages = reinterpret_cast<Stage*>(align_for_tiles(memory));
  Ingredients ingredients;
  ingredients.pole = reinterpret_cast<real*>(stages + STAGES);
  ingredients.numerator = reinterpret_cast<float*>(ingredients.pole + half);
  ingredients.source = reinterpret_cast<uint32_t*>(ingredients.numerator + half);

  const uint32_t strips = (row_count + COMPONENTS - 1) / COMPONENTS;
  const int64_t matrix = (blockIdx.x >> log_slices) / strips;
  const int slices = 1 << log_slices;
  const int strip = from_row + (blockIdx.x >> log_slices) % strips * COMPONENTS;
  const int start = strip & -(2 * half);
  const int side = strip & half, size = min(2 * half, padded - start);
  const int first_tile = blockIdx.x & (slices - 1), tiles = (size + TILE - 1) / TILE;
  const int old_plane = padded * half, new_plane = padded * width;
  recipe += matrix * recipe_stride + start;
  old += matrix * HALVES * old_plane + start * half + strip % half;

  const int first_row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  const auto read_rows = [&](Row (&rows)[2], int tile) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int slot = min(tile * TILE + first_row + 8 * i, size - 1);
      rows[i] = {recipe[NEW_ORIGIN * padded + slot], float(recipe[NEW_SLOPE * padded + slot]),
                 float(recipe[NEW_OFFSET * padded + slot]),
                 ranks ? ranks[matrix * padded + slot] : start + slot};
    }
  };
  // The recipes were complete before the previous kernel let this one start.
  const Reach reach = read_recipe(ingredients, counts, recipe, padded, size, half, side);
  wait_for_previous_kernel();
  let_next_kernel_start();
  if (first_tile >= tiles) return;
  Row coming[2];
  read_rows(coming, first_tile);

  // The copies run STAGES − 1 steps ahead of the products, across the ends of tiles.
  int ahead_tile = first_tile, filling = 0, reading = 0;
  int2 ahead = reach.steps(first_tile);
  const auto fetch = [&] {
    while (ahead.x == ahead.y && ahead_tile + slices < tiles)
      ahead = reach.steps(ahead_tile += slices);
    if (ahead.x < ahead.y)
      gather(stages[filling], old, old_plane, ingredients.source + DEPTH * ahead.x++);
    cp_async_commit();
    filling = filling + 1 < STAGES ? filling + 1 : 0;
  };
#pragma unroll 1
  for (int i = 0; i < STAGES - 1; ++i) fetch();

#pragma unroll 1
  for (int tile = first_tile; tile < tiles; tile += slices) {
    const Row rows[2] = {coming[0], coming[1]};
    if (tile + slices < tiles) read_rows(coming, tile + slices);
    float sums[PANELS][32] = {};
    const int2 steps = reach.steps(tile);
#pragma unroll 1
    for (int step = steps.x; step < steps.y; ++step) {
      cp_async_wait<STAGES - 2>();
      fence_proxy_async();
      __syncthreads();
      fetch();
      multiply(sums, stages[reading], rows, ingredients.pole + DEPTH * step,
               ingredients.numerator + DEPTH * step);
      reading = reading + 1 < STAGES ? reading + 1 : 0;
    }

    if (tile * TILE + first_row >= size) continue;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      constexpr float UNSCALE = 1 / STORED_SCALE;
      const float scale = !ranks ? UNSCALE : rows[i].place < n ? UNSCALE * UNSCALE : 0;
      const int64_t at = matrix * (OUTPUT == SPLIT_OUTPUT ? 2 : 1) * new_plane +
                         (rows[i].place * width + strip - start + threadIdx.x % 4 * 8);
#pragma unroll
      for (int group = 0; group < COMPONENTS / 32; ++group) {
        float x[8];
#pragma unroll
        for (int k = 0; k < 8; ++k)
          x[k] = sums[group / 2][group % 2 * 16 + k / 2 * 4 + 2 * i + k % 2] * scale;
        if (strip + 32 * group < padded) store_eight(x, vectors, at + 32 * group, new_plane);
      }
    }
  }
}
