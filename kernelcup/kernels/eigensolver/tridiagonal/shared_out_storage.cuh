// How shared_out.cu deals a matrix to a cluster, and what each thread block keeps of it.
//
// The matrix lies at the end of a frame of SIDE×SIDE blocks (packed.cuh). A band is one row of
// blocks. Bands are dealt from the last one up, forwards and backwards in turn, which evens out the
// triangle. A thread block has its bands' blocks, and their rows of every vector and of the panel.
#pragma once
#include "cluster.cuh"
#include "panel.cuh"

#ifndef CLUSTER
#define CLUSTER 2
#endif
#ifndef TEAMS
#define TEAMS 1  // clusters for a matrix: see shared_out_teams.cuh
#endif
#ifndef SIDE
#define SIDE 16
#endif

constexpr int MATRIX_WARPS = 12, VECTOR_WARPS = 4, THREADS = 32 * (MATRIX_WARPS + VECTOR_WARPS);
constexpr int FRAME = 64 * SIDE, END = FRAME - 512;  // the first column that is left to resident.cu
constexpr int BANDS = (SIDE + CLUSTER - 1) / CLUSTER;  // of one thread block
constexpr int PASSES = (BANDS + VECTOR_WARPS - 1) / VECTOR_WARPS;
static_assert(PASSES <= 2);
constexpr int SHARED_BYTES = 232448;
constexpr int PANEL_TILE_BYTES = TILE_BYTES + 16;  // a band's tiles start on different banks
constexpr int BAND_FACTOR_VECTORS = 2 * 4 * 32;    // a band's −V and −W, as B fragments

DEVICE int dealt(int round, int position) { return round & 1 ? CLUSTER - 1 - position : position; }
DEVICE int own_index(uint32_t band) { return (SIDE - 1 - band) / CLUSTER; }
DEVICE int owner(uint32_t band) { return dealt(own_index(band), (SIDE - 1 - band) % CLUSTER); }
// Negative for one that doesn't exist.
DEVICE int band_of(int rank, int index) { return SIDE - 1 - index * CLUSTER - dealt(index, rank); }

// How many of a thread block's bands are `first` or later.
DEVICE int bands_from(int rank, int first) {
  const int rounds = static_cast<uint32_t>(SIDE - first) / CLUSTER;
  return rounds + (band_of(rank, rounds) >= first);
}

// Sums over a band's rows go in the order of the lanes that hold them: [row g or g + 8][lane].
DEVICE int place_in_band(uint32_t row) { return row / 8 % 2 * 32 + row % 8 * 4 + row / 16 % 4; }

// Products are summed as integers, because shared memory adds those natively and in any order to
// the same bits.
struct FixedPoint {
  float product;  // what A·rest is multiplied by
  float square;   // and restᵀ·A·rest
};

struct Vectors {
  // What the cluster sends after each column: the rest, each band scaled by itself.
  alignas(128) uint16_t rest[FRAME + 8];  // the padding keeps `unit` off its banks
  uint16_t unit[2][64];                   // e(k+1) within its band, for even and for odd k
  float band_units[PASSES * VECTOR_WARPS *
                   CLUSTER];  // what a 1 in `rest` stands for, last band first
  alignas(16) uint8_t v[BANDS][4][PANEL_TILE_BYTES];
  uint8_t w[BANDS][4][PANEL_TILE_BYTES];
  int sums[SIDE][64];  // this thread block's share of A·rest

  // And then, about the panel and about the product.
  float dots[CLUSTER * VECTOR_WARPS][32];
  float lead_row[32];
  int shares[BANDS][CLUSTER][64];
  float2 picked[BANDS][32];  // column k + 1
  int4 lead_shares[CLUSTER];
  int square_shares[CLUSTER * MATRIX_WARPS];
  float corner;

  Coefficients coefficients;
  float4 pending;  // the panel's share of make_rank_two's arguments
  Reflector reflector;
  FixedPoint fixed;
  uint64_t rest_arrived, dots_arrived, products_arrived;

  // This thread block's blocks, last column first, and how many of them each column leaves alive.
  struct alignas(16) Place {
    int band, column;
    int own;    // own_index(band)
    int start;  // in packed.cuh's uint4s
  } places[BANDS * (SIDE / TEAMS + 1) + MATRIX_WARPS];
  uint16_t live[SIDE];
};

constexpr int SHARED_BLOCKS = (SHARED_BYTES - sizeof(Vectors)) / (16 * BLOCK_VECTORS);

struct Storage {
  Vectors vectors;
  uint4 blocks[SHARED_BLOCKS][BLOCK_VECTORS];
};

// The same in every warp of the cluster. `norm` bounds the matrix's.
DEVICE FixedPoint fixed_point(const Vectors& s, float norm) {
  float sum = 0.f;
#pragma unroll
  for (int i = 0; i < SIDE; i += 32) {
    const float unit = i + threadIdx.x % 32 < SIDE ? s.band_units[i + threadIdx.x % 32] : 0.f;
    sum += unit * unit;
  }
  const float per_length = approx_rsqrt(64 * 4 * 4 * tensor_sum(sum));
  const float product = 0x1p30f * approx_rcp(norm) * per_length;
  return {product, product * per_length};
}
