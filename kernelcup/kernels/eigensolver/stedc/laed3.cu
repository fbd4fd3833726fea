// One level's eigenvector update: new = C · blockdiag(left, right), where C is the Cauchy-like
// matrix of generators.cuh. LAPACK: the two gemms of laed3.
//
// A warpgroup takes a strip of COMPONENTS components from one half of one block of the matrix, so
// it meets no zero block, and walks down tiles of 64 new vectors. C is never stored: an entry costs
// a reciprocal and four other instructions, and is made in registers as wgmma's left operand. The
// old vectors are gathered into a pipeline of stages by cp.async, live ones first, and a tile
// visits only the stages where its rows of C are not zero. So deflation saves products too.
//
// Each lane writes 16 bytes straight from its accumulators, which transposes every 32 components as
// a 4×4 array of pairs. Two launches undo each other, and leaves.cu makes their number even.
#include "approximate.cuh"
#include "generators.cuh"
#include "warp.cuh"
#include "wgmma.cuh"

#ifndef COMPONENTS
#define COMPONENTS 128
#define STAGES 3
#define SPLIT 0
#define OUTPUT 0
#endif
// The tensor cores truncate their sums, which over a long chain costs orthogonality. With PROMOTES,
// each stage's product starts from zero, and is added to the rest in plain fp32.
#ifndef PROMOTES
#define PROMOTES 0
#endif

// Split vectors are a high and a low fp16 half, and take three products.
enum { ROUNDED_OUTPUT, SPLIT_OUTPUT, FLOAT_OUTPUT };
constexpr int HALVES = SPLIT ? 2 : 1, DEPTH = 64 / HALVES, PANELS = COMPONENTS / 64;
constexpr int THREADS = 128, TILE = 64;
// The accumulators leave room for two to five CTAs on an SM, and the stages must too.
constexpr int CTAS_PER_SM = COMPONENTS == 256 ? 3 - SPLIT : (COMPONENTS == 128 ? 4 : 5) - PROMOTES;

struct Stage {
  uint4 chunk[HALVES][PANELS][DEPTH][8];
};

// The generators' entries for the old vectors of this half, in shared memory.
struct OldGenerators {
  real* pole;
  float* numerator;
  uint32_t* source;  // in elements from the block's first vector
};

// Which old vectors of this half a tile of new ones draws on.
struct Support {
  int size, live;          // of the new vectors
  int own_size, own_live;  // of the old ones in this half
  int deflated_before;     // in the other half, if that is the left

  // The first and the end step, of DEPTH old vectors each.
  DEVICE int2 steps(int tile) const {
    const int first = tile * TILE, end = min(first + TILE, size);
    const int from = first < live ? 0 : own_live + max(first - live - deflated_before, 0);
    const int to = min(own_live + max(end - live - deflated_before, 0), own_size);
    const bool any = from < to && (first < live || to > own_live);
    return any ? make_int2(from / DEPTH, (to + DEPTH - 1) / DEPTH) : make_int2(0, 0);
  }
};

DEVICE Support load_generators(OldGenerators olds, int* counts, const real* generators, int padded,
                               int size, int half, int side) {
  int count = 0;  // of live vectors: this half's, and above them the other half's
#pragma unroll(COMPONENTS == 256 ? 2 : 1)
  for (int k = threadIdx.x; k < half; k += THREADS) {
    // Beyond the matrix, a repeat of the last entry keeps the products finite.
    const int own = min(side + k, size - 1), other = min((half ^ side) + k, size - 1);
    const real pole = __ldcg(generators + OLD_POLE * padded + own);
    const real other_pole = __ldcg(generators + OLD_POLE * padded + other);
    const float numerator = __ldcg(generators + OLD_NUMERATOR * padded + own);
    const int source = __ldcg(generators + OLD_SOURCE * padded + own);
    const bool inside = side + k < size, other_inside = (half ^ side) + k < size;
    count += (inside && pole < DEFLATED) + ((other_inside && other_pole < DEFLATED) << 16);
    olds.pole[k] = pole;
    olds.numerator[k] = inside ? numerator * STORED_SCALE : 0;
    olds.source[k] = source * half;
  }
  count = warp_sum(count);
  if (threadIdx.x % 32 == 0) counts[threadIdx.x / 32] = count;
  __syncthreads();
  count = counts[0] + counts[1] + counts[2] + counts[3];
  const int own = count & 0xffff, other = count >> 16;
  return {size, own + other, min(half, size - side), own, side ? half - other : 0};
}

// A lane's four entries of a product's 16 are neighbours in the generators, so the rows are
// permuted.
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

typedef uint32_t Fragments[DEPTH / 16][4];

DEVICE void add_promoted(float (&sums)[PANELS][32], const Stage& stage, const Fragments& high,
                         const Fragments& low) {
#pragma unroll
  for (int panel = 0; panel < PANELS; ++panel) {
    float fresh[32] = {};
    pin_registers(fresh);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < 3 * DEPTH / 16; ++i) {  // small terms first
      const int term = i / (DEPTH / 16), k = i % (DEPTH / 16);
      wgmma_f16_trans(fresh, term == 1 ? low[k] : high[k],
                      tile_descriptor(stage.chunk[term ? 0 : HALVES - 1][panel][16 * k]));
    }
    wgmma_commit();
    wgmma_wait();
    pin_registers(fresh);
#pragma unroll
    for (int i = 0; i < 32; ++i) sums[panel][i] += fresh[i];
  }
}

DEVICE void multiply(float (&sums)[PANELS][32], const Stage& stage, const Row (&rows)[2],
                     const real* pole, const float* numerator) {
  Fragments high, low;
#pragma unroll
  for (int k = 0; k < DEPTH / 16; ++k) {
    const Chunk<4> poles = load_chunk<4>(pole + 16 * k + threadIdx.x % 4 * 4);
    const Chunk<4, float> numerators = load_chunk<4>(numerator + 16 * k + threadIdx.x % 4 * 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Row& row = rows[i % 2];
      const auto cauchy_entry = [&](int j) {
        const float distance = poles.at[j] - row.origin;
        return numerators.at[j] * approx_rcp(fmaf(distance, row.slope, row.offset));
      };
      const float x = cauchy_entry(i / 2 * 2), y = cauchy_entry(i / 2 * 2 + 1);
      high[k][i] = pack_half2(x, y);
      if (SPLIT) low[k][i] = low_half2(x, y, high[k][i]);
    }
    if (PROMOTES) continue;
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
  if (PROMOTES) return add_promoted(sums, stage, high, low);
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

// Fills `row_count` rows from `from_row`. 2^log_slices CTAs share the tiles of one strip.
//   old         in   [batch, HALVES, padded, half] fp16: each row is a vector of a block of `half`
//   vectors     out  [batch, 1 or 2 halves, padded, width], of the type that OUTPUT says
//   generators  in   [batch, GENERATOR_ROWS, padded], `generators_stride` apart
//   ranks       in   null, except in the last update, which sorts by them, drops STORED_SCALE and
//               zeroes the padding beyond n
extern "C" __global__ void __launch_bounds__(THREADS, CTAS_PER_SM)
    laed3(const uint16_t* old, void* vectors, const real* generators, int generators_stride,
          const int* ranks, int n, int padded, int half, int width, int log_slices, int from_row,
          int row_count) {
  __shared__ int counts[THREADS / 32];
  DYNAMIC_SHARED(memory);
  Stage* stages = reinterpret_cast<Stage*>(align_for_tiles(memory));
  OldGenerators olds;
  olds.pole = reinterpret_cast<real*>(stages + STAGES);
  olds.numerator = reinterpret_cast<float*>(olds.pole + half);
  olds.source = reinterpret_cast<uint32_t*>(olds.numerator + half);

  const uint32_t strips = (row_count + COMPONENTS - 1) / COMPONENTS;
  const int64_t matrix = (blockIdx.x >> log_slices) / strips;
  const int slices = 1 << log_slices;
  const int strip = from_row + (blockIdx.x >> log_slices) % strips * COMPONENTS;
  const int start = strip & -(2 * half);
  const int side = strip & half, size = min(2 * half, padded - start);
  const int first_tile = blockIdx.x & (slices - 1), tiles = (size + TILE - 1) / TILE;
  const int old_plane = padded * half, new_plane = padded * width;
  generators += matrix * generators_stride + start;
  old += matrix * HALVES * old_plane + start * half + strip % half;

  const int first_row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  const auto read_rows = [&](Row(&rows)[2], int tile) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int slot = min(tile * TILE + first_row + 8 * i, size - 1);
      rows[i] = {generators[NEW_ORIGIN * padded + slot],
                 float(generators[NEW_SLOPE * padded + slot]),
                 float(generators[NEW_OFFSET * padded + slot]),
                 ranks ? ranks[matrix * padded + slot] : start + slot};
    }
  };
  // The generators were complete before the previous kernel let this one start.
  const Support support = load_generators(olds, counts, generators, padded, size, half, side);
  wait_for_previous_kernel();
  let_next_kernel_start();
  if (first_tile >= tiles) return;
  Row upcoming[2];
  read_rows(upcoming, first_tile);

  // The copies run STAGES − 1 steps ahead of the products, across the ends of tiles.
  int ahead_tile = first_tile, filling = 0, reading = 0;
  int2 ahead = support.steps(first_tile);
  const auto fetch = [&] {
    while (ahead.x == ahead.y && ahead_tile + slices < tiles)
      ahead = support.steps(ahead_tile += slices);
    if (ahead.x < ahead.y) gather(stages[filling], old, old_plane, olds.source + DEPTH * ahead.x++);
    cp_async_commit();
    filling = filling + 1 < STAGES ? filling + 1 : 0;
  };
#pragma unroll 1
  for (int i = 0; i < STAGES - 1; ++i) fetch();

#pragma unroll 1
  for (int tile = first_tile; tile < tiles; tile += slices) {
    const Row rows[2] = {upcoming[0], upcoming[1]};
    if (tile + slices < tiles) read_rows(upcoming, tile + slices);
    float sums[PANELS][32] = {};
    const int2 steps = support.steps(tile);
#pragma unroll 1
    for (int step = steps.x; step < steps.y; ++step) {
      cp_async_wait<STAGES - 2>();
      fence_proxy_async();
      __syncthreads();
      fetch();
      multiply(sums, stages[reading], rows, olds.pole + DEPTH * step,
               olds.numerator + DEPTH * step);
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
