// The fp16 back-transform and its Newton–Schulz step in one launch, for n ≤ 512 (sm_90a). LAPACK:
// ormtr, as one larfb for each panel.
//
// Apart, these phases are bound by HBM. Here a CTA keeps a slab of 128 eigenvectors, rows of Y, in
// shared memory throughout, and all else streams past it from L2 in tiles:
//   larfb       Y ← Y − (Y·Vᵀ)·U for each panel, last first. One sweep over the columns subtracts a
//               panel and accumulates the projection Y·Vᵀ for the next from the fresh tile.
//   gram_error  the slab's rows of E = (I − Y·Yᵀ)/2, which stay in registers as fp16
//   correct     Y + E·Y, written as fp32. With CHECKS it is also multiplied by the matrix's sketch.
// The last two need the matrix's other slabs. Its CTAs run side by side, and swap them through
// global memory: clusters of three or four would leave a tenth of the SMs idle.
//
// The grid is persistent. Two consumer warpgroups multiply, one's rounding hidden behind the
// other's products. In the producer warpgroup, one thread fills the pipeline and another moves the
// slab.
#include "coherent.cuh"
#include "hints.cuh"
#include "registers.cuh"
#include "residuals.cuh"
#include "tile_pipeline.cuh"
#include "wide_stores.cuh"

#ifndef TILES
#define TILES 8  // in a row
#endif

#ifndef CHECKS
#define CHECKS 1
#endif

constexpr int SLABS = (TILES + 1) / 2, STAGES = 14 - TILES;

// Two vectors may share their correction, or one may take it all, which saves the other's products
// and costs a little residual. Small matrices have none to spare. Of four slabs, each takes all of
// it against the next one, and each warpgroup against one half of the slab after that.
constexpr bool ONE_SIDED = SLABS == 4;
constexpr int MET_SLABS = SLABS - ONE_SIDED;

DEVICE constexpr bool meets_half(int d) { return ONE_SIDED && d == 2; }
DEVICE uint64_t met_half(const Tile& tile, int slab, int group) {
  return tile_descriptor(tile + (group ^ slab / 2) * (TILE_BYTES / 2));
}

struct SharedStorage {
  Tile slab[TILES], pipeline[STAGES];
  uint64_t full[STAGES], empty[STAGES];
  uint64_t loaded[TILES], reflected[TILES], finished[TILES];  // the life of each tile of the slab
};

#ifdef SHARED_BYTES
static_assert(sizeof(SharedStorage) + TILE_ALIGNMENT <= SHARED_BYTES,
              "the launcher gives too little");
#endif

// Every sweep runs from the last tile down, so the next matrix's first tiles are free first.
// Panel p starts at tile 2p.
DEVICE void produce_larfb(TilePipeline<STAGES>& pipeline, const TensorMap& v, const TensorMap& u,
                          int matrix) {
  for (int panel = SLABS - 1; panel >= -1; --panel)
#pragma unroll 1
    for (int tile = TILES - 1; tile >= max(2 * panel, 0); --tile) {
      if (tile >= 2 * panel + 2) pipeline.load(u, {matrix, (panel + 1) * PANEL, tile * TILE});
      if (panel >= 0) pipeline.load(v, {matrix, panel * PANEL, tile * TILE});
    }
}

DEVICE void produce_newton_schulz(TilePipeline<STAGES>& pipeline, const TensorMap& y,
                                  const TensorMap& sketches, int matrix, int slab,
                                  const uint32_t* flags) {
  for (int d = 1; d < MET_SLABS; ++d) {
    const int other = (slab + d) % SLABS;
    while (!load_acquire(flags + other)) {
    }
    fence_proxy_global();
#pragma unroll 1
    for (int tile = TILES - 1; tile >= 0; --tile)
      pipeline.load(y, {matrix, other * PANEL, tile * TILE});
  }
#pragma unroll 1
  for (int tile = TILES - 1; tile >= 0; --tile) {
    for (int d = 1; d < MET_SLABS; ++d)
      pipeline.load(y, {matrix, (slab + d) % SLABS * PANEL, tile * TILE});
    if (CHECKS) pipeline.load(sketches, {matrix, 0, tile * TILE}, SKETCH_ROWS * TILE * 2);
  }
}

DEVICE void move_slab(SharedStorage& shared, const TensorMap& y, int matrix, int slab, int parity,
                      uint32_t* flags) {
#pragma unroll 1
  for (int tile = TILES - 1; tile >= 0; --tile) {
    mbarrier_wait(shared.finished + tile, parity ^ 1);
    mbarrier_arrive_expect_tx(shared.loaded + tile, TILE_BYTES);
    tma_load(shared.slab[tile], y, {matrix, slab * PANEL, tile * TILE}, shared.loaded + tile);
  }
#pragma unroll 1
  for (int tile = TILES - 1; tile >= 0; --tile) {
    mbarrier_wait(shared.reflected + tile, parity);
    tma_store(y, {matrix, slab * PANEL, tile * TILE}, shared.slab[tile]);
  }
  tma_store_wait();
  fence_proxy_global();
  store_release(flags + slab, 1);
}

// Starts sums (+)= own · (the pipeline's next tile)ᵀ, and then holds that stage in place of the
// last.
DEVICE void project_next(TilePipeline<STAGES>& pipeline, float (&sums)[PANEL / 2], const Tile& own,
                         int group, bool add, int& held) {
  const int stage = pipeline.consumer_wait();
  start_projection(sums, own, group, pipeline.tiles[stage], add);
  wgmma_wait<1>();
  if (held >= 0) pipeline.consumer_release(held);
  held = stage;
}

DEVICE void larfb(SharedStorage& shared, TilePipeline<STAGES>& pipeline, int group, int parity) {
  Operand<PANEL> weights = {};  // −Y·Vᵀ of the panel that is yet to be subtracted
  Operand<TILE> rows;
  float projection[PANEL / 2] = {};
#pragma unroll 1
  for (int panel = SLABS - 1; panel >= 0; --panel) {
    int held = -1, tile = TILES - 1;
#pragma unroll 1
    for (; tile >= 2 * panel + 2; --tile) {
      subtract(pipeline, shared.slab[tile], weights, rows, held);
      write_rows(shared.slab[tile], rows);
      held = pipeline.consumer_wait();
      start_projection(projection, rows, pipeline.tiles[held], tile < TILES - 1);
    }
#pragma unroll 1
    for (; tile >= 2 * panel; --tile) {
      mbarrier_wait(shared.loaded + tile, parity);
      project_next(pipeline, projection, shared.slab[tile], group, tile < TILES - 1, held);
    }
    wgmma_wait<0>();
    pipeline.consumer_release(held);
    round_sums(weights, projection, -1);
  }
#pragma unroll 1
  for (int tile = TILES - 1; tile >= 0; --tile) {
    subtract(pipeline, shared.slab[tile], weights, rows, -1);
    write_rows(shared.slab[tile], rows);
    fence_proxy_async();
    warp_arrive(shared.reflected + tile);
  }
}

DEVICE void gram_error_of_half(SharedStorage& shared, TilePipeline<STAGES>& pipeline, int slab,
                               int group, Operand<PANEL>& e) {
  float gram[PANEL / 4] = {};
#pragma unroll 1
  for (int tile = TILES - 1; tile >= 0; --tile) {
    Operand<TILE> rows;
    read_rows(rows, shared.slab[tile]);
    const int stage = pipeline.consumer_wait();
    const uint64_t right = met_half(pipeline.tiles[stage], slab, group);
    start_half_projection(gram, rows, right);
    wgmma_wait<0>();
    pipeline.consumer_release(stage);
  }
  round_sums(reinterpret_cast<Operand<PANEL / 2>&>(e), gram, -1);
}

DEVICE void start_half_update(float (&sums)[TILE / 2], const Operand<PANEL>& e, uint64_t half) {
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < PANEL / 32; ++k) wgmma_f16<true>(sums, e[k], half + 128 * k);
  wgmma_commit();
}

// e[d] is against the slab d further on. The CTA's own comes first, while the others travel.
DEVICE void gram_error(SharedStorage& shared, TilePipeline<STAGES>& pipeline, int slab, int group,
                       int parity, Operand<PANEL> (&e)[MET_SLABS]) {
#pragma unroll
  for (int d = 0; d < MET_SLABS; ++d) {
    if (meets_half(d)) return gram_error_of_half(shared, pipeline, slab, group, e[d]);
    float gram[PANEL / 2] = {};
    int held = -1;
#pragma unroll 1
    for (int tile = TILES - 1; tile >= 0; --tile) {
      if (d == 0) {
        mbarrier_wait(shared.reflected + tile, parity);
        start_projection(gram, shared.slab[tile], group, shared.slab[tile], true);
      } else {
        project_next(pipeline, gram, shared.slab[tile], group, true, held);
      }
    }
    wgmma_wait<0>();
    if (d) pipeline.consumer_release(held);
    pin_registers(gram);
    if (d == 0) {
      const int diagonal = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 - threadIdx.x % 4 * 2;
#pragma unroll
      for (int i = 0; i < PANEL / 2; ++i)
        if (i / 4 * 8 + i % 2 - i / 2 % 2 * 8 == diagonal) gram[i] -= 1;
    }
    round_sums(e[d], gram, ONE_SIDED && d ? -1.f : -0.5f);
  }
}

// Adds the part of each Gᵀr that comes from this tile of Y, in `sums`. The pipeline's next tile is
// [AG G]ᵀ. Sums for both over all the tiles would not fit in the registers.
DEVICE void add_residuals(Residuals& residuals, TilePipeline<STAGES>& pipeline,
                          float (&sums)[TILE / 2], const float (&values)[2]) {
  Operand<TILE> rows;
  round_sums(rows, sums);
  const int stage = pipeline.consumer_wait();
  const uint64_t right = tile_descriptor(pipeline.tiles[stage]);
  float projection[PROBES] = {};
  start_half_projection(projection, rows, right);
  wgmma_wait<0>();
  pin_registers(projection);
  pipeline.consumer_release(stage);
  residuals.add(projection, values);
}

DEVICE void correct(SharedStorage& shared, TilePipeline<STAGES>& pipeline,
                    const Operand<PANEL> (&e)[MET_SLABS], const Check& check, float* out,
                    int matrix, int slab, int group, int padded) {
  const int row = slab * PANEL + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  out += int64_t(matrix) * padded * padded;
  const float values[2] = {check.scaled_value(matrix, row), check.scaled_value(matrix, row + 8)};
  Residuals residuals;
  float sums[TILE / 2] = {};
#pragma unroll 1
  for (int tile = TILES - 1; tile >= 0; --tile) {
    // For the tile before. At the end of the loop's body, ptxas 13.0 lets this overwrite `e`.
    if (CHECKS && tile < TILES - 1) add_residuals(residuals, pipeline, sums, values);
    read_sums(sums, shared.slab[tile]);
    pin_registers(sums);
    start_update(sums, e[0], shared.slab[tile]);
    int held = -1;
#pragma unroll
    for (int d = 1; d <= MET_SLABS; ++d) {
      const int stage = d < MET_SLABS ? pipeline.consumer_wait() : -1;
      if (d < MET_SLABS) {
        if (meets_half(d))
          start_half_update(sums, e[d], met_half(pipeline.tiles[stage], slab, group));
        else
          start_update(sums, e[d], pipeline.tiles[stage]);
        wgmma_wait<1>();
      } else {
        wgmma_wait<0>();
      }
      if (d == 1)
        warp_arrive(shared.finished + tile);
      else
        pipeline.consumer_release(held);
      held = stage;
    }
    pin_registers(sums);
    if (uniform(row) < padded) store_sums(sums, out, row, tile * TILE, padded);
  }
  if (!CHECKS) return;
  add_residuals(residuals, pipeline, sums, values);
  residuals.judge(check, matrix, row);
}

// CTAs that are in step all write their results at once, and wait for HBM. So those that have one
// matrix fewer spread their starts over the time that a matrix takes. This is for one of `count`.
DEVICE void start_late(int place, int count) {
  constexpr int MATRIX_CYCLES = 1000 * TILES * TILES;
  const int64_t start = clock64() + (place + 1) * MATRIX_CYCLES / (count + 1);
  while (clock64() < start) {
  }
}

// The grid is a multiple of SLABS, and cooperative. All arrays are [batch, padded, padded].
//   y         in, scratch  maps the tridiagonal matrix's eigenvectors, in rows
//   v, u      in           map the reflectors, and U from larft.cu
//   u_matrix  scratch      the same U, for `slab_flags`
//   out       out          the eigenvectors, in rows
//   sketches  in           with CHECKS, maps those of multiply_probes.cu, in boxes of 64×64. The
//                          arguments after it are those of `Check`.
extern "C" __global__ void __launch_bounds__(384, 1)
    fused_f16(const __grid_constant__ TensorMap y, const __grid_constant__ TensorMap v,
              const __grid_constant__ TensorMap u, uint16_t* u_matrix, float* out, int batch,
              int padded, const __grid_constant__ TensorMap sketches, const float* scales,
              const float* norms, const float* values, bool* flags, float limit, int n) {
  const Check check{scales, norms, values, flags, limit, n};
  DYNAMIC_SHARED(memory);
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(align_for_tiles(memory));
  TilePipeline<STAGES> pipeline{{shared.full, shared.empty}, shared.pipeline};
  pipeline.init();
  if (threadIdx.x < TILES) {
    mbarrier_init(shared.loaded + threadIdx.x, 1);
    mbarrier_init(shared.reflected + threadIdx.x, CONSUMER_WARPS);
    mbarrier_init(shared.finished + threadIdx.x, CONSUMER_WARPS);
  }
  mbarrier_init_fence();
  __syncthreads();
  const int first = blockIdx.x / SLABS, step = gridDim.x / SLABS, slab = blockIdx.x % SLABS;
  const int group = __shfl_sync(FULL_WARP, threadIdx.x / 128, 0);

  if (group == 2) {
    lower_registers_to<40>();
    if (threadIdx.x == 256)
      for (int matrix = first; matrix < batch; matrix += step) {
        produce_larfb(pipeline, v, u, matrix);
        produce_newton_schulz(pipeline, y, sketches, matrix, slab,
                              slab_flags(u_matrix, matrix, padded));
      }
    if (threadIdx.x == 288 && batch > step && batch % step && first >= batch % step)
      start_late(first - batch % step, step - batch % step);
    if (threadIdx.x == 288)
      for (int matrix = first, parity = 0; matrix < batch; matrix += step, parity ^= 1)
        move_slab(shared, y, matrix, slab, parity, slab_flags(u_matrix, matrix, padded));
  } else {
    raise_registers_to<232>();
    for (int matrix = first, parity = 0; matrix < batch; matrix += step, parity ^= 1) {
      Operand<PANEL> e[MET_SLABS];
      larfb(shared, pipeline, group, parity);
      gram_error(shared, pipeline, slab, group, parity, e);
      correct(shared, pipeline, e, check, out, matrix, slab, group, padded);
    }
  }
}
