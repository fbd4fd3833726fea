// The compact WY form of each panel of 128 reflectors: H₁₂₇…H₁H₀ = I − VᵀU, with U = T·V and T =
// (diag(1/τ) + strictly_lower(V·Vᵀ))⁻¹. LAPACK: larft, and the trmm of larfb.
//
// Row j of U is τⱼvⱼ reflected by the reflectors before it, so rounding U costs the same however
// nearly parallel the reflectors are, which rounding T would not. T is therefore never rounded to
// fp16: it, and the Gram matrix behind it, go through the tensor cores as sums of two halves.
//
// A CTA takes one panel and streams it through shared memory twice, for V·Vᵀ and for T·V. Each of
// the eight warps owns 16 rows. It finds its rows of T by substitution over 16×16 blocks, which
// needs no other warp and leaves them in registers, as the left operand of T·V.
#include "hints.cuh"
#include "panel_stream.cuh"

#ifndef FP32
#define FP32 0  // whether V is fp32 rather than fp16
#endif

constexpr int STRIPS = PANEL / 16, PARTS = 1 + FP32;
constexpr float V_SCALE = FP32 ? SPLIT_SCALE : 1;

struct SharedStorage {
  Tile slots[STREAM_SLOTS][PARTS];
  union {
    // Lower triangle of 16×16 blocks, as right operands: V·Vᵀ, but T's own on the diagonal.
    uint4 blocks[STRIPS * (STRIPS + 1) / 2][2][32];
    Tile outgoing[2];
  };
  float diagonal[STRIPS][16][17];
  uint64_t landed[STREAM_SLOTS];
};

#ifdef SHARED_BYTES
static_assert(sizeof(SharedStorage) + TILE_ALIGNMENT <= SHARED_BYTES,
              "the launcher gives too little");
#endif

DEVICE int block_number(int row, int column) { return row * (row + 1) / 2 + column; }

template <int COUNT>
DEVICE const Sums& block_of(const float (&sums)[COUNT], int column) {
  return reinterpret_cast<const Sums&>(sums[8 * column]);
}

// Makes the transpose of `block` the right operand at this place.
DEVICE void publish(SharedStorage& shared, int row, int column, const Split& block) {
  const Split b = on_the_right(block);
  uint4(&slot)[2][32] = shared.blocks[block_number(row, column)];
  slot[0][threadIdx.x % 32] = make_uint4(b.high[0], b.high[1], b.high[2], b.high[3]);
  slot[1][threadIdx.x % 32] = make_uint4(b.low[0], b.low[1], b.low[2], b.low[3]);
}

DEVICE Split published(const SharedStorage& shared, int row, int column) {
  const uint4(&slot)[2][32] = shared.blocks[block_number(row, column)];
  const uint4 high = slot[0][threadIdx.x % 32], low = slot[1][threadIdx.x % 32];
  return {{high.x, high.y, high.z, high.w}, {low.x, low.y, low.z, low.w}};
}

// Adds a tile's share of V·Vᵀ.
DEVICE void add_gram(float (&gram)[PANEL / 2], const Tile* tile, int group) {
#if FP32
  // The tensor cores truncate, so each tile's sum starts afresh, small terms first.
  float fresh[PANEL / 2] = {};
  pin_registers(fresh);
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < 12; ++i) {
    const int term = i / 4, k = i % 4;
    wgmma_f16(fresh, halves_descriptor(tile[k / 2], group, k % 2, term == 0),
              halves_descriptor(tile[k / 2], 0, k % 2, term == 1), true);
  }
  wgmma_commit();
  wgmma_wait();
  pin_registers(fresh);
#pragma unroll
  for (int i = 0; i < PANEL / 2; ++i) gram[i] += fresh[i];
#else
  start_projection(gram, *tile, group, *tile, true);
  wgmma_wait();
  pin_registers(gram);
#endif
}

// The strip's diagonal block of T, from that of the Gram matrix, in fp32: a lane for each column.
DEVICE Split invert_diagonal(float (&stage)[16][17], float tau) {
  const int lane = threadIdx.x % 32;
  __syncwarp();
  float column[16];
#pragma unroll
  for (int j = 0; j < 16; ++j) {
    float rest = j == lane;
#pragma unroll
    for (int i = 0; i < j; ++i) rest -= stage[j][i] * column[i];
    column[j] = rest * __shfl_sync(FULL_WARP, tau, j);
  }
  __syncwarp();
  if (lane < 16)
#pragma unroll
    for (int j = 0; j < 16; ++j) stage[j][lane] = column[j];
  __syncwarp();
  Sums inverse;
#pragma unroll
  for (int i = 0; i < 8; ++i) inverse[i / 4][i % 4] = stage[sum_row(i)][sum_column(i)];
  return split_sums(inverse, SPLIT_SCALE);
}

// The strip's 16 rows of T, times SPLIT_SCALE.
DEVICE void invert(SharedStorage& shared, int strip, const float (&gram)[PANEL / 2], float tau,
                   Split (&t)[STRIPS]) {
  constexpr float UNSCALE = 1 / (V_SCALE * V_SCALE);
#pragma unroll
  for (int j = 0; j < STRIPS; ++j) {
    if (j > strip) publish(shared, j, strip, split_sums(block_of(gram, j), SPLIT_SCALE * UNSCALE));
    if (j == strip)
#pragma unroll
      for (int i = 0; i < 8; ++i)
        shared.diagonal[j][sum_row(i)][sum_column(i)] = gram[8 * j + i] * UNSCALE;
  }
  const Split diagonal = invert_diagonal(shared.diagonal[strip], tau);
  publish(shared, strip, strip, transposed(diagonal));
  __syncthreads();
#pragma unroll
  for (int j = STRIPS - 1; j >= 0; --j) {
    t[j] = j == strip ? diagonal : Split{};
    if (j >= strip) continue;
    Sums rest = {}, solved = {};
#pragma unroll
    for (int i = STRIPS - 1; i > j; --i)
      if (i <= strip) add_product(rest, t[i], published(shared, i, j));
    add_product(solved, split_sums(rest, -1 / SPLIT_SCALE), published(shared, j, j));
    t[j] = split_sums(solved, 1 / SPLIT_SCALE);
  }
}

// The warpgroup's rows of one tile of T·V, where its rows of T end after BLOCKS blocks.
template <int BLOCKS>
DEVICE void multiply(float (&u)[TILE / 2], const Split (&t)[STRIPS], const Tile* tile) {
  float sums[PARTS][TILE / 2] = {};
#pragma unroll
  for (int part = 0; part < PARTS; ++part) pin_registers(sums[part]);
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < PARTS * 2 * BLOCKS; ++i) {
    const int part = i / (2 * BLOCKS), high = i / BLOCKS % 2, j = i % BLOCKS;
    wgmma_f16<true>(sums[part], high ? t[j].high : t[j].low, tile_descriptor(tile[part]) + 128 * j);
  }
  wgmma_commit();
  wgmma_wait();
#pragma unroll
  for (int part = 0; part < PARTS; ++part) pin_registers(sums[part]);
  // Where V is split, its high and low halves have gone to neighbouring blocks of the sums.
#pragma unroll
  for (int i = 0; i < TILE / 2; ++i) {
    const int high = i / 8 % 2 * 16 + i % 8;
    u[i] = FP32 ? sums[i / 16][high] + sums[i / 16][high + 8] : sums[0][i];
  }
}

// Stores the strip's rows of one tile of U. Low halves go to the next matrix of the map.
DEVICE void store_rows(SharedStorage& shared, int strip, const float (&u)[TILE / 2],
                       const TensorMap& map, BoxCorner at) {
  const bool leads = threadIdx.x % 32 < COPY_LANES;
  if (leads) tma_store_wait_read();
  __syncwarp();
#pragma unroll
  for (int part = 0; part < TILE / 16; ++part) {
    const Split block = split_sums(block_of(u, part), 1 / SPLIT_SCALE);
    stmatrix(fragment_row(shared.outgoing[0], part), block.high);
    if (FP32) stmatrix(fragment_row(shared.outgoing[1], part), block.low);
  }
  fence_proxy_async();
  __syncwarp();
  for (int half = 0; leads && half <= FP32; ++half)
    tma_store(map, {at.matrix + half, at.row, at.column}, shared.outgoing[half] + strip * 16 * 128);
}

// The grid is (batch, panels), from `first_panel` on.
//   v         in   maps the reflectors [batch, padded, padded], a reflector to a row, by tiles.
//             With FP32 they are overwritten by their two fp16 halves, times SPLIT_SCALE.
//   u         out  maps `u_matrix` by 16 rows of a tile
//   taus      in   [batch, padded]
//   u_matrix  out  [batch, padded, padded] fp16, written from each panel's first column on. With
//             FP32, [batch, 2 halves, padded, padded], times SPLIT_SCALE.
extern "C" __global__ void __launch_bounds__(32 * STRIPS, FP32 ? 1 : 2)
    larft(const __grid_constant__ TensorMap v, const __grid_constant__ TensorMap u,
          const float* taus, void* u_matrix, int padded, int first_panel) {
  const int panel = first_panel + blockIdx.y;
  DYNAMIC_SHARED(memory);
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(align_for_tiles(memory));
  const int strip = uniform(threadIdx.x / 32), row = panel * PANEL + 16 * strip;
  const int matrix = blockIdx.x, first = panel * PANEL, tiles = (padded - first + TILE - 1) / TILE;
  PanelStream<PARTS> stream{v, matrix, first, tiles, shared.slots, shared.landed};
  stream.start();
  if (!FP32 && padded > PANEL && threadIdx.x == 32) slab_flags(u_matrix, matrix, padded)[panel] = 0;
  const float tau = row < padded ? taus[int64_t(matrix) * padded + row + threadIdx.x % 16] : 0;

  float gram[PANEL / 2] = {};
  pin_registers(gram);
  for (int step = 0; step < tiles; ++step) add_gram(gram, stream.next(step), strip / 4);
  Split t[STRIPS];
  invert(shared, strip, gram, tau, t);

  for (int step = tiles; step < 2 * tiles; ++step) {
    const Tile* tile = stream.next(step);
    float sums[TILE / 2];
    if (strip < STRIPS / 2)
      multiply<STRIPS / 2>(sums, t, tile);
    else
      multiply<STRIPS>(sums, t, tile);
    const BoxCorner at{matrix * PARTS, row, first + stream.tile_of(step) * TILE};
    if (row < padded) store_rows(shared, strip, sums, u, at);
  }
  if (threadIdx.x % 32 == 0) tma_store_wait_read();
}
