// One Newton–Schulz step on fp16 rows Y of any length: Y + E·Y in fp32, with
// E = (I − Y·Yᵀ)/2. E is small, so storing it in fp16 loses nothing that matters. The step also
// removes the symmetric half of the rounding errors in Y, which lowers the eigen-residual.
//
// It is two launches of one persistent matrix product, in tiles of 128×256:
//   CORRECT = 0   M, the lower triangle of E with ones on its diagonal, and `stretch`, which is
//                 one plus E's own diagonal: fp16 would lose that beside the ones
//   CORRECT = 1   stretch·(M·Y), equal to Y + E·Y to first order. The tensor cores read M's upper
//                 triangle by transposing the lower. With CHECKS it is also multiplied by the
//                 matrix's sketch, for sum_residuals.cu.
// Large matrices have residual to spare. There, of two vectors in different slabs, the later one
// takes their whole correction: M is then block triangular, which halves the second product.
#include "hints.cuh"
#include "registers.cuh"
#include "residuals.cuh"
#include "tile_pipeline.cuh"
#include "wide_stores.cuh"

#ifndef CORRECT
#define CORRECT 1
#define CHECKS 1
#endif

constexpr int ROWS = 128, COLUMNS = 256, STAGES = MOST_TILES / 3;
constexpr int BOX_BYTES = TILE * TILE * 2, BOXES = (ROWS + COLUMNS) / TILE;

DEVICE bool is_one_sided(int padded) { return padded > 512; }

struct SharedStorage {
  uint8_t boxes[STAGES][BOXES][BOX_BYTES];  // one for each warpgroup's rows, then the columns'
  uint64_t full[STAGES], empty[STAGES];
};

#ifdef SHARED_BYTES
static_assert(sizeof(SharedStorage) + TILE_ALIGNMENT <= SHARED_BYTES,
              "the launcher gives too little");
#endif

// Calls visit(corner, number) for each tile of this CTA.
template <typename Visit>
DEVICE void for_each_tile(int batch, int padded, Visit visit) {
  const int down = (padded + ROWS - 1) / ROWS, across = (down + 1) / 2;
  const int tiles = CORRECT ? down * across : (down + 1) * (down + 1) / 4;
  for (int item = blockIdx.x; item < batch * tiles; item += gridDim.x) {
    int row = 0, column = item % tiles;
    if (CORRECT)
      row = column / across, column %= across;
    else
      for (; column > row / 2; ++row) column -= row / 2 + 1;
    visit(BoxCorner{item / tiles, row * ROWS, column * COLUMNS}, item);
  }
}

DEVICE void produce(SharedStorage& shared, PipelineState<STAGES>& pipeline, const TensorMap& y,
                    const TensorMap& m, const TensorMap& sketches, BoxCorner at, int padded) {
  const int end = CORRECT && is_one_sided(padded) ? min(at.row + ROWS, padded) : padded;
#pragma unroll 1
  for (int k = 0; k < end; k += TILE) {
    const int stage = pipeline.producer_acquire(BOXES * BOX_BYTES);
#pragma unroll
    for (int box = 0; box < BOXES; ++box) {
      const bool left = box < ROWS / TILE;
      const int start = left ? at.row + box * TILE : at.column + box * TILE - ROWS;
      const bool rows_along_k = CORRECT && (!left || k >= at.row + ROWS);
      const BoxCorner corner{at.matrix, rows_along_k ? k : start, rows_along_k ? start : k};
      tma_load(shared.boxes[stage][box], CORRECT && left ? m : y, corner, shared.full + stage);
    }
    tma_end_loads(shared.full + stage);
  }
  if (!CHECKS) return;
  const int stage = pipeline.producer_acquire(COLUMNS / TILE * BOX_BYTES);
#pragma unroll
  for (int box = 0; box < COLUMNS / TILE; ++box)
    tma_load(shared.boxes[stage][box], sketches, {at.matrix, 0, at.column + box * TILE},
             shared.full + stage);
  tma_end_loads(shared.full + stage);
}

template <bool MIRRORED>
DEVICE void multiply(SharedStorage& shared, PipelineState<STAGES>& pipeline, int group,
                     float (&sums)[COLUMNS / 2], int from, int to, int& held) {
#pragma unroll 1
  for (int k = from; k < to; k += TILE) {
    const int stage = pipeline.consumer_wait();
    const uint64_t left = tile_descriptor(shared.boxes[stage][group]);
    const uint8_t* columns = shared.boxes[stage][ROWS / TILE];
    const uint64_t right = CORRECT ? four_tiles_descriptor(columns) : tile_descriptor(columns);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < TILE / 16; ++i)
      wgmma_f16<MIRRORED, CORRECT>(sums, left + i * (MIRRORED ? 128 : 2),
                                   right + i * (CORRECT ? 128 : 2), k || i);
    wgmma_commit();
    wgmma_wait<1>();
    if (held >= 0) pipeline.consumer_release(held);
    if (HAS_WGMMA)
      held = stage;
    else
      pipeline.consumer_release(stage);
  }
}

// `row` is the lane's first; sums[8b + 2h + {0, 1, 4, 5}] are row + 8h of the block at column 16b.
DEVICE void store_gram_error(float (&sums)[COLUMNS / 2], uint16_t* m_matrix, float* stretch,
                             int row, int column, int padded) {
  const int diagonal = row - column - threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < COLUMNS / 4; i += 2) {
    const int block = i / 4, lower = i / 2 % 2 * 8;
    const float share = is_one_sided(padded) && column + 16 * block < (row & -ROWS) ? -1.f : -0.5f;
    float values[4];
#pragma unroll
    for (int e = 0; e < 4; ++e) values[e] = share * sums[8 * block + lower / 4 + e / 2 * 4 + e % 2];
    if (block == (row - column) >> 4)
#pragma unroll
      for (int e = 0; e < 4; ++e)
        if (16 * block + e / 2 * 8 + e % 2 == diagonal + lower) {
          stretch[row + lower] = 1.5f + values[e];
          values[e] = 1;
        }
    uint32_t first = pack_half2(values[0], values[1]), second = pack_half2(values[2], values[3]);
    gather_four(first, second);
    uint16_t* target = m_matrix + (row + lower) * padded + column + 16 * block + own_four();
    if (column + 16 * block < padded) *reinterpret_cast<uint2*>(target) = make_uint2(first, second);
  }
}

// Stretches and stores a tile. With CHECKS, `projection` gets its product with [AG G].
DEVICE void finish_tile(SharedStorage& shared, PipelineState<STAGES>& pipeline,
                        const float (&sums)[COLUMNS / 2], const float (&factors)[2], float* out,
                        int row, int column, int padded, float (&projection)[PROBES]) {
  const int stage = CHECKS ? pipeline.consumer_wait() : 0;
#pragma unroll
  for (int box = 0; box < COLUMNS / TILE; ++box) {
    float stretched[TILE / 2];
#pragma unroll
    for (int i = 0; i < TILE / 2; ++i) stretched[i] = sums[TILE / 2 * box + i] * factors[i / 2 % 2];
    if (CHECKS) {
      Operand<TILE> rows;
      round_sums(rows, stretched);
      const uint64_t right = tile_descriptor(shared.boxes[stage][box]);
      start_half_projection(projection, rows, right);
    }
    if (row < padded) store_sums(stretched, out, row, column + box * TILE, padded);
    if (CHECKS) wgmma_wait<0>();
  }
  if (!CHECKS) return;
  pin_registers(projection);
  pipeline.consumer_release(stage);
}

// The grid is persistent, with two consumer warpgroups and one producer in each CTA.
//   y         in            maps Y, [batch, padded, padded] fp16, in boxes of 64×64
//   m         in            maps `m_matrix` likewise
//   m_matrix  out, then in  [batch, padded, padded] fp16
//   stretch   out, then in  [batch, padded]
//   out       out           [batch, padded, padded], with CORRECT
//   parts     out           [batch, tiles down, tiles across], with CHECKS
//   sketches  in            with CHECKS, maps those of multiply_probes.cu likewise. The arguments
//                           after it are those of `Check`.
extern "C" __global__ void __launch_bounds__(384, 1)
    newton_schulz(const __grid_constant__ TensorMap y, const __grid_constant__ TensorMap m,
                  uint16_t* m_matrix, float* stretch, float* out, int batch, int padded,
                  TileResiduals* parts, const __grid_constant__ TensorMap sketches,
                  const float* scales, const float* norms, const float* values, bool* flags,
                  float limit, int n) {
  const Check check{scales, norms, values, flags, limit, n};
  DYNAMIC_SHARED(memory);
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(align_for_tiles(memory));
  PipelineState<STAGES> pipeline{shared.full, shared.empty};
  pipeline.init();
  mbarrier_init_fence();
  __syncthreads();
  const int warp = uniform(threadIdx.x / 32);

  if (warp < CONSUMER_WARPS) {
    raise_registers_to<232>();
    float sums[COLUMNS / 2] = {};
    for_each_tile(batch, padded, [&](BoxCorner at, int item) {
      const int row = at.row + 16 * warp + threadIdx.x % 32 / 4;
      const bool inside = at.row + 16 * warp < padded;
      const int64_t first_row = int64_t(at.matrix) * padded;
      float factors[2] = {}, own_values[2] = {};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (CORRECT && inside) factors[i] = stretch[first_row + row + 8 * i];
        if (CHECKS) own_values[i] = check.scaled_value(at.matrix, row + 8 * i);
      }
      const int stored = CORRECT ? min(at.row + ROWS, padded) : padded;
      int held = -1;
      multiply<false>(shared, pipeline, warp / 4, sums, 0, stored, held);
      if (CORRECT && !is_one_sided(padded))
        multiply<true>(shared, pipeline, warp / 4, sums, stored, padded, held);
      wgmma_wait<0>();
      if (HAS_WGMMA) pipeline.consumer_release(held);
      pin_registers(sums);
      if (!CORRECT) {
        if (inside)
          store_gram_error(sums, m_matrix + first_row * padded, stretch + first_row, row, at.column,
                           padded);
        return;
      }
      float projection[PROBES] = {};
      finish_tile(shared, pipeline, sums, factors, out + first_row * padded, row, at.column, padded,
                  projection);
      if (!CHECKS) return;
      Residuals residuals;
      residuals.add(projection, own_values);
#pragma unroll
      for (int i = 0; i < PROBES / 8; ++i) {
        const float* const four = residuals.at + 4 * i;
        parts[item][i][threadIdx.x] = make_float4(four[0], four[1], four[2], four[3]);
      }
    });
  } else {
    lower_registers_to<40>();
    if (copies_for(8))
      for_each_tile(batch, padded, [&](BoxCorner at, int) {
        produce(shared, pipeline, y, m, sketches, at, padded);
      });
  }
}
