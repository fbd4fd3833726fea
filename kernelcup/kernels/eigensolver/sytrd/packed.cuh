// The fp16 matrix between the reduction's kernels.
//
// Its lower triangle is cut into blocks of 4×4 tiles, diagonal blocks being whole. A tile is 16×16,
// stored as the 32 lanes' mma A fragments. Blocks are numbered from the bottom right corner, so
// the part that is still to be reduced is always at the front, whatever size the matrix had.
#pragma once
#include "half.cuh"
#include "mma.cuh"

constexpr int BLOCK_UINT4S = 16 * 32;  // uint4s in a block

constexpr uint16_t HALF_ONE = 0x3c00;
constexpr uint32_t HALF_ONES = HALF_ONE * 0x10001u;

// A scaled matrix's squared Frobenius norm, times this, fits 32 bits.
constexpr float SQUARE_SCALE = 128.f;

// What pack.cu measures of a matrix. It starts as zeros.
struct Norms {
  uint32_t guess, magnitude;  // bits of max|a|: as guessed, and as found if that is larger
  uint32_t squares[2];        // the squared Frobenius norm, from each of its two launches

  DEVICE uint32_t square() const { return squares[1] ? squares[1] : squares[0]; }
};

static_assert(sizeof(Norms) == 4 * sizeof(uint32_t), "see f16.py");

typedef uint32_t Tile[4];

DEVICE constexpr int triangle(uint32_t side) { return side * (side + 1) / 2; }

// Where tile (row, column) starts, in uint4s, if the last tile is (tiles − 1, tiles − 1) and
// `tiles` is a multiple of 4.
DEVICE int packed_tile(uint32_t tiles, uint32_t row, uint32_t column) {
  const int block = triangle((tiles - 1 - column) / 4) + (tiles - 1 - row) / 4;
  return block * BLOCK_UINT4S + (row % 4 * 4 + column % 4) * 32;
}

// The block with this number, counted from the last row (x) and the last column (y).
DEVICE int2 block_from_end(int block) {
  int column = static_cast<int>((sqrtf(8.f * block + 1.f) - 1.f) * 0.5f);
  column += (triangle(column + 1) <= block) - (triangle(column) > block);
  return make_int2(block - triangle(column), column);
}

DEVICE void set_tile(Tile& tile, uint4 vector) {
  tile[0] = vector.x, tile[1] = vector.y, tile[2] = vector.z, tile[3] = vector.w;
}

DEVICE uint4 as_uint4(const Tile& tile) { return make_uint4(tile[0], tile[1], tile[2], tile[3]); }

// tile += a·b + c·d, rounded once. b and d hold the B fragments of the left and the right half.
DEVICE void add_products(Tile& tile, const Tile& a, const Tile& b, const Tile& c, const Tile& d,
                         uint32_t lane = threadIdx.x % 32) {
  const uint32_t identity = lane / 8 == lane % 4 ? HALF_ONE << 16 * (lane / 4 % 2) : 0;
#pragma unroll
  for (int half = 0; half < 4; half += 2) {
    const uint32_t old[2] = {tile[half], tile[half + 1]};
    float sum[4] = {};
    mma_f16(sum, a, b[half], b[half + 1]);
    mma_f16(sum, c, d[half], d[half + 1]);
    mma_f16_k8(sum, old, identity);  // cheaper than four conversions
    tile[half] = pack_half2(sum[0], sum[1]);
    tile[half + 1] = pack_half2(sum[2], sum[3]);
  }
}
