// Folds each panel of 128 reflectors into one: H₁₂₇…H₁H₀ = I − VᵀU, with U = T·V and
// T = (diag(1/τ) + strictly_lower(V·Vᵀ))⁻¹.
//
// Row j of U is τⱼvⱼ turned by the reflectors before it, so rounding U costs the same however
// nearly parallel the reflectors are, which rounding T would not. T is therefore never rounded to
// fp16: it, and the Gram matrix behind it, go through the tensor cores as sums of two halves.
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
    Tile outgoing[2];
  };
  float diagonal[STRIPS][16][17];
};

DEVICE int block_number(int row, int column) { return row * (row + 1) / 2 + column; }

// The panel's tiles, in the order of use: all of them, and then all again.
struct Stream {
  Tile* tiles;
  Element* corner;
  int pitch, width, count;  // the panel has min(width, PANEL) rows

  // Calls visit(i, row, column in the tile, address or null) for each 16 bytes that we move.
  template <typename Visit>
  DEVICE void for_own_pieces(int step, Visit visit) const {
    constexpr int PIECE = 16 / sizeof(Element), ACROSS = TILE / PIECE, DOWN = THREADS / ACROSS;
    const int part = threadIdx.x % ACROSS * PIECE;
    const int column = (step < count ? step : step - count) * TILE + part;
#pragma unroll
    for (int i = 0; i < PANEL / DOWN; ++i) {
      const int row = threadIdx.x / ACROSS + i * DOWN;
      visit(i, row, part, row < width && column < width ? corner + row * pitch + column : nullptr);
    }
  }

#if SINGLE
  static constexpr int AHEAD = 1;
  float4 coming[PANEL * TILE / 4 / THREADS];

  DEVICE void request(int step) {
    for_own_pieces(step, [&](int i, int, int, float* piece) {
      coming[i] = piece ? *reinterpret_cast<float4*>(piece) : make_float4(0, 0, 0, 0);
    });
  }

  DEVICE const Tile* take(int step) {
    __syncthreads();
    for_own_pieces(step, [&](int i, int row, int part, float* piece) {
      uint2 high, low;
      split_pair(coming[i].x * V_SCALE, coming[i].y * V_SCALE, high.x, low.x);
      split_pair(coming[i].z * V_SCALE, coming[i].w * V_SCALE, high.y, low.y);
      *reinterpret_cast<uint2*>(&tiles[0][row][part]) = high;
      *reinterpret_cast<uint2*>(&tiles[1][row][part]) = low;
      if (step < count || !piece) return;
      uint2* sixteen = reinterpret_cast<uint2*>(piece - part % 16);
      sixteen[part % 16 / 4] = high;
      sixteen[part % 16 / 4 + 4] = low;
    });
    if (step + 1 < 2 * count) request(step + 1);
    __syncthreads();
    return tiles;
  }
#else
  static constexpr int AHEAD = STAGES - 1;

  DEVICE void request(int step) {
    if (step < 2 * count)
      for_own_pieces(step, [&](int, int row, int part, uint16_t* piece) {
        cp_async16(&tiles[step % STAGES][row][part], piece ? piece : corner, piece);
      });
    cp_async_commit();
  }

  DEVICE const Tile* take(int step) {
    cp_async_wait<AHEAD - 1>();
    __syncthreads();
    request(step + AHEAD);
    return tiles + step % STAGES;
  }
#endif
};

enum Role { LEFT, RIGHT, RIGHT_TRANSPOSED };

// The 16×16 block of V at this strip and column.
template <Role ROLE>
DEVICE Split load_block(const Tile* tile, int strip, int column) {
  const int lane = threadIdx.x % 32;
  const int row = 16 * strip + (ROLE == RIGHT_TRANSPOSED ? lane % 8 + lane / 16 * 8 : lane % 16);
  column += ROLE == RIGHT_TRANSPOSED ? lane & 8 : lane / 16 * 8;
  Split block;
#pragma unroll
  for (int half = 0; half <= SINGLE; ++half) {
    if (ROLE == RIGHT) ldmatrix_trans(half ? block.low : block.high, &tile[half][row][column]);
    else ldmatrix(half ? block.low : block.high, &tile[half][row][column]);
  }
  return block;
}

// Makes the transpose of `block` the right operand at this place.
DEVICE void publish(Shared& shared, int row, int column, const Split& block) {
  const Split b = on_the_right(block);
  uint4(&slot)[2][32] = shared.blocks[block_number(row, column)];
  slot[0][threadIdx.x % 32] = make_uint4(b.high[0], b.high[1], b.high[2], b.high[3]);
  slot[1][threadIdx.x % 32] = make_uint4(b.low[0], b.low[1], b.low[2], b.low[3]);
}

DEVICE Split published(const Shared& shared, int row, int column) {
  const uint4(&slot)[2][32] = shared.blocks[block_number(row, column)];
  const uint4 high = slot[0][threadIdx.x % 32], low = slot[1][threadIdx.x % 32];
  return {{high.x, high.y, high.z, high.w}, {low.x, low.y, low.z, low.w}};
}

// The strip's products with itself and with the next four, cyclically, cover every pair of strips.
constexpr int PARTNERS = STRIPS / 2 + 1;

DEVICE void gram(Stream& stream, int strip, Sums (&sums)[PARTNERS]) {
  for (int step = 0; step < stream.count; ++step) {
    const Tile* tile = stream.take(step);
    if (16 * strip >= stream.width) continue;
    // The tensor cores truncate. For fp32 that matters, so each tile's sum starts afresh.
    Sums fresh[PARTNERS] = {};
#pragma unroll
    for (int column = 0; column < TILE; column += 16) {
      const Split own = load_block<LEFT>(tile, strip, column);
#pragma unroll
      for (int d = 0; d < PARTNERS; ++d) {
        const Split other = d ? load_block<RIGHT_TRANSPOSED>(tile, (strip + d) % STRIPS, column)
                              : on_the_right(own);
        add_product<SINGLE, SINGLE>(SINGLE ? fresh[d] : sums[d], own, other);
      }
    }
    if (SINGLE)
#pragma unroll
      for (int i = 0; i < 8 * PARTNERS; ++i)
        sums[i / 8][i / 4 % 2][i % 4] += fresh[i / 8][i / 4 % 2][i % 4];
  }
}

// The strip's diagonal block of T, from that of the Gram matrix, in fp32: a lane for each column.
DEVICE Split invert_diagonal(float (&stage)[16][17], const Sums& gram, float tau) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 8; ++i)
    stage[sum_row(i)][sum_column(i)] = gram[i / 4][i % 4] / (V_SCALE * V_SCALE);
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
    for (int e = 0; e < d; ++e)
      add_product<true, true>(rest, t[e], published(shared, strip - e, strip - d));
    const Split right_side = split_sums(rest, -1 / SPLIT_SCALE);
    add_product<true, true>(solved, right_side, published(shared, strip - d, strip - d));
    t[d] = split_sums(solved, 1 / SPLIT_SCALE);
  }
}

// Stages the strip's 16 rows of one tile of U = T·V. STRIP is a constant so that the code runs
// straight, and the loads can be hoisted over the products.
template <int STRIP = 0>
DEVICE void multiply(Shared& shared, int strip, const Split (&t)[STRIPS], const Tile* tile) {
  if constexpr (STRIP < STRIPS - 1)
    if (strip != STRIP) return multiply<STRIP + 1>(shared, strip, t, tile);
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int column = 0; column < TILE; column += 32) {
    Sums u[2] = {};
#pragma unroll
    for (int d = STRIP; d >= 0; --d)  // the large diagonal block last, against truncation
#pragma unroll
      for (int i = 0; i < 2; ++i)
        add_product<true, SINGLE>(u[i], t[d], load_block<RIGHT>(tile, STRIP - d, column + 16 * i));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Split block = split_sums(u[i], 1 / SPLIT_SCALE);
      const int row = 16 * STRIP + lane % 16, start = column + 16 * i + lane / 16 * 8;
      stmatrix(&shared.outgoing[0][row][start], block.high);
      if (SINGLE) stmatrix(&shared.outgoing[1][row][start], block.low);
    }
  }
}

// Writes the staged rows, of which `columns` lie inside the matrix. Low halves go a matrix further.
DEVICE void write_rows(const Shared& shared, int strip, uint16_t* corner, int padded, int columns) {
  const int column = threadIdx.x % 8 * 8;
  __syncwarp();
  if (column >= columns) return;
#pragma unroll
  for (int i = 0; i < 4 + 4 * SINGLE; ++i) {
    const int half = i / 4, row = 16 * strip + i % 4 * 4 + threadIdx.x % 32 / 8;
    *reinterpret_cast<uint4*>(corner + (half * padded + row) * padded + column) =
        *reinterpret_cast<const uint4*>(&shared.outgoing[half][row][column]);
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
  const int64_t first_row = int64_t(blockIdx.x) * padded + first,
                corner = first_row * padded + first;
  Stream stream{shared.tiles, reflectors + corner, padded, width, (width + TILE - 1) / TILE};
  for (int step = 0; step < Stream::AHEAD; ++step) stream.request(step);
  if (!SINGLE && padded > PANEL && threadIdx.x == 0)
    slab_flags(folded, blockIdx.x, padded)[blockIdx.y] = 0;
  const bool inside = 16 * strip < width;
  const float tau = inside ? taus[first_row + 16 * strip + threadIdx.x % 16] : 0;

  Sums sums[PARTNERS] = {};
  gram(stream, strip, sums);
#pragma unroll
  for (int d = 1; d < PARTNERS; ++d) {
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
    multiply(shared, strip, t, tile);
    write_rows(shared, strip, target + step * TILE, padded, width - step * TILE);
  }
}
