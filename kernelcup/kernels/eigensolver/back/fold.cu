// Folds each panel of 128 reflectors into one: H₁₂₇…H₁H₀ = I − VᵀU, with U = T·V and
// T = (diag(1/τ) + strictly_lower(V·Vᵀ))⁻¹.
//
// Row j of U is τⱼvⱼ turned by the reflectors before it, so rounding U costs the same however nearly
// parallel the reflectors are, which rounding T would not. T is therefore never rounded to fp16: it,
// and the Gram matrix behind it, go through the tensor cores as sums of two halves.
//
// A block takes one panel and streams it through shared memory twice, for V·Vᵀ and for T·V. Each of
// the eight warps owns 16 rows. It finds its rows of T by substitution over 16×16 blocks, which
// needs no other warp and leaves them in registers, as the left operand of T·V.
#include "async.cuh"
#include "panels.cuh"
#include "split.cuh"

#ifndef SINGLE
#define SINGLE 0  // whether V is fp32 rather than fp16
#endif

constexpr int STRIPS = PANEL / 16, THREADS = 32 * STRIPS;
constexpr int PITCH = TILE + 8, STAGES = 3;

#if SINGLE
typedef float Element;
#else
typedef uint16_t Element;
#endif

// fp16 tiles form a ring. An fp32 tile is split on its way in, and fills the first two stages.
typedef uint16_t Tile[PANEL][PITCH];
constexpr float V_SCALE = SINGLE ? SPLIT_SCALE : 1;

struct Shared {
  Tile tiles[STAGES];
  union {
    // Lower triangle of 16×16 blocks, as right operands: V·Vᵀ, but T's own on the diagonal.
    uint4 blocks[STRIPS * (STRIPS + 1) / 2][2][32];
    Tile outgoing;
  };
  float diagonal[STRIPS][16][17];
};

DEVICE int block_number(int row, int column) { return row * (row + 1) / 2 + column; }

// The panel's tiles, in the order of use: all of them, and then all again.
struct Stream {
  Tile* tiles;
  Element* corner;
  int pitch, width, count;  // the panel has min(width, PANEL) rows

  DEVICE void request(int step) const {
#if !SINGLE
    if (step < 2 * count) {
      const int part = threadIdx.x % 8 * 8, column = (step < count ? step : step - count) * TILE + part;
#pragma unroll
      for (int i = 0; i < PANEL * 8 / THREADS; ++i) {
        const int row = threadIdx.x / 8 + i * THREADS / 8;
        const bool inside = row < width && column < width;
        cp_async16(&tiles[step % STAGES][row][part], corner + (inside ? row * pitch + column : 0), inside);
      }
    }
    cp_async_commit();
#endif
  }

  DEVICE const Tile* take(int step) const {
#if SINGLE
    const int part = threadIdx.x % 16 * 4, column = (step < count ? step : step - count) * TILE + part;
    float4 values[PANEL * 16 / THREADS] = {};
#pragma unroll
    for (int i = 0; i < PANEL * 16 / THREADS; ++i) {
      const int row = threadIdx.x / 16 + i * THREADS / 16;
      if (row < width && column < width)
        values[i] = *reinterpret_cast<const float4*>(corner + row * pitch + column);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < PANEL * 16 / THREADS; ++i) {
      const int row = threadIdx.x / 16 + i * THREADS / 16;
      uint2 high, low;
      split_pair(values[i].x * V_SCALE, values[i].y * V_SCALE, high.x, low.x);
      split_pair(values[i].z * V_SCALE, values[i].w * V_SCALE, high.y, low.y);
      *reinterpret_cast<uint2*>(&tiles[0][row][part]) = high;
      *reinterpret_cast<uint2*>(&tiles[1][row][part]) = low;
      if (step >= count && row < width && column < width) {
        uint2* group = reinterpret_cast<uint2*>(corner + row * pitch + column / 16 * 16);
        group[threadIdx.x % 4] = high;
        group[threadIdx.x % 4 + 4] = low;
      }
    }
    __syncthreads();
    return tiles;
#else
    cp_async_wait<STAGES - 2>();
    __syncthreads();
    request(step + STAGES - 1);
    return tiles + step % STAGES;
#endif
  }
};

// The 16×16 block of V at this strip and column, or its transpose.
template <bool TRANSPOSED>
DEVICE Split load_block(const Tile* tile, int strip, int column) {
  const int lane = threadIdx.x % 32;
  const int row = 16 * strip + (TRANSPOSED ? lane % 8 + lane / 16 * 8 : lane % 16);
  column += TRANSPOSED ? lane & 8 : lane / 16 * 8;
  Split block;
#pragma unroll
  for (int part = 0; part <= SINGLE; ++part) {
    if (TRANSPOSED) ldmatrix_trans(part ? block.low : block.high, &tile[part][row][column]);
    else ldmatrix(part ? block.low : block.high, &tile[part][row][column]);
  }
  return block;
}

DEVICE void publish(Shared& shared, int row, int column, const Split& block) {
  uint4(&slot)[2][32] = shared.blocks[block_number(row, column)];
  slot[0][threadIdx.x % 32] = make_uint4(block.high[0], block.high[1], block.high[2], block.high[3]);
  slot[1][threadIdx.x % 32] = make_uint4(block.low[0], block.low[1], block.low[2], block.low[3]);
}

DEVICE Split published(const Shared& shared, int row, int column) {
  const uint4(&slot)[2][32] = shared.blocks[block_number(row, column)];
  const uint4 high = slot[0][threadIdx.x % 32], low = slot[1][threadIdx.x % 32];
  return {{high.x, high.y, high.z, high.w}, {low.x, low.y, low.z, low.w}};
}

// The strip's products with itself and with the next four, cyclically, cover every pair of strips.
constexpr int PARTNERS = STRIPS / 2 + 1;

DEVICE void gram(const Stream& stream, int strip, Sums (&sums)[PARTNERS]) {
  for (int step = 0; step < stream.count; ++step) {
    const Tile* tile = stream.take(step);
    if (16 * strip >= stream.width) continue;
    // The tensor cores truncate. For fp32 that matters, so each tile's sum starts afresh.
    Sums fresh[PARTNERS] = {};
#pragma unroll
    for (int column = 0; column < TILE; column += 16) {
      const Split own = load_block<false>(tile, strip, column);
#pragma unroll
      for (int d = 0; d < PARTNERS; ++d) {
        const Split other = d ? load_block<false>(tile, (strip + d) % STRIPS, column) : own;
        add_product<SINGLE, SINGLE>(SINGLE ? fresh[d] : sums[d], own, other);
      }
    }
    if (SINGLE)
#pragma unroll
      for (int i = 0; i < 8 * PARTNERS; ++i) sums[i / 8][i / 4 % 2][i % 4] += fresh[i / 8][i / 4 % 2][i % 4];
  }
}

// The strip's diagonal block of T, from that of the Gram matrix, in fp32: a lane for each column.
DEVICE Split invert_diagonal(float (&stage)[16][17], const Sums& gram, float tau) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 8; ++i) stage[sum_row(i)][sum_column(i)] = gram[i / 4][i % 4] / (V_SCALE * V_SCALE);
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

// t[d] is the block of T that lies d to the left of the diagonal.
DEVICE void substitute(const Shared& shared, int strip, Split (&t)[STRIPS]) {
#pragma unroll
  for (int d = 1; d < STRIPS; ++d) {
    if (d > strip) break;
    Sums rest = {}, solved = {};
#pragma unroll
    for (int e = 0; e < d; ++e) add_product<true, true>(rest, t[e], published(shared, strip - e, strip - d));
    const Split right_side = split_sums(rest, -1 / SPLIT_SCALE);
    add_product<true, true>(solved, right_side, published(shared, strip - d, strip - d));
    t[d] = split_sums(solved, 1 / SPLIT_SCALE);
  }
}

// Writes the strip's 16 rows of one tile of U, of which `columns` lie inside the matrix. For fp32
// they are split, and the low halves go one matrix further on.
DEVICE void write_rows(Tile& stage, int strip, const Sums (&u)[TILE / 16], uint16_t* corner, int padded, int columns) {
#pragma unroll
  for (int half = 0; half <= SINGLE; ++half) {
    __syncwarp();
#pragma unroll
    for (int part = 0; part < TILE / 16; ++part) {
      const Split block = split_sums(u[part], 1 / SPLIT_SCALE);
      stmatrix(&stage[16 * strip + threadIdx.x % 16][16 * part + threadIdx.x % 32 / 16 * 8], half ? block.low : block.high);
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = 16 * strip + 4 * i + threadIdx.x % 32 / 8, column = threadIdx.x % 8 * 8;
      uint16_t* target = corner + (half * padded + row) * padded + column;
      if (column < columns) *reinterpret_cast<uint4*>(target) = *reinterpret_cast<uint4*>(&stage[row][column]);
    }
  }
}

// The grid is (batch, panels). U is written only from its panel's first column on.
// With SINGLE, V and U both leave split, times SPLIT_SCALE: each 16 values of V become their high
// halves and then their low ones, in place, and `folded` is [batch, half, padded, padded].
extern "C" __global__ void __launch_bounds__(THREADS, SINGLE ? 1 : 2)
    fold(Element* reflectors, const float* taus, uint16_t* folded, int padded) {
  DYNAMIC_SHARED(memory);
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  // Warps w and w + 4 share a tensor core, so they get a short and a long row of T.
  const int warp = __shfl_sync(FULL_WARP, threadIdx.x / 32, 0), strip = warp < 4 ? warp : 11 - warp;
  const int first = blockIdx.y * PANEL, width = padded - first;
  const int64_t first_row = int64_t(blockIdx.x) * padded + first, corner = first_row * padded + first;
  const Stream stream{shared.tiles, reflectors + corner, padded, width, (width + TILE - 1) / TILE};
  for (int step = 0; step < STAGES - 1; ++step) stream.request(step);
  if (!SINGLE && padded > PANEL && threadIdx.x == 0) slab_flags(folded, blockIdx.x, padded)[blockIdx.y] = 0;
  const bool inside = 16 * strip < width;
  const float tau = inside ? taus[first_row + 16 * strip + threadIdx.x % 16] : 0;

  Sums sums[PARTNERS] = {};
  gram(stream, strip, sums);
#pragma unroll
  for (int d = 1; d < PARTNERS; ++d) {
    // A right operand is held as its transpose.
    const Split block = split_sums(sums[d], SPLIT_SCALE / (V_SCALE * V_SCALE));
    if (strip + d < STRIPS) publish(shared, strip + d, strip, block);
    else if (d < STRIPS / 2) publish(shared, strip, strip + d - STRIPS, transposed(block));
  }
  Split t[STRIPS];
  t[0] = invert_diagonal(shared.diagonal[strip], sums[0], tau);
  publish(shared, strip, strip, transposed(t[0]));
  __syncthreads();
  if (inside) substitute(shared, strip, t);

  uint16_t* target = folded + corner + (SINGLE ? int64_t(blockIdx.x) * padded * padded : 0);
  for (int step = 0; step < stream.count; ++step) {
    const Tile* tile = stream.take(stream.count + step);
    if (!inside) continue;
    Sums u[TILE / 16] = {};
#pragma unroll
    for (int d = STRIPS - 1; d >= 0; --d) {  // the large diagonal block last, against truncation
      if (d > strip) continue;
#pragma unroll
      for (int part = 0; part < TILE / 16; ++part)
        add_product<true, SINGLE>(u[part], t[d], load_block<true>(tile, strip - d, 16 * part));
    }
    write_rows(shared.outgoing, strip, u, target + step * TILE, padded, width - step * TILE);
  }
}
