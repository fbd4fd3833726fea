// How cluster_f16.cu distributes a matrix over a cluster, and each CTA's shared memory.
//
// The kernel is compiled for a square of SIDE×SIDE blocks, the frame. A smaller matrix lies in its
// bottom right corner, and all indices count from the frame's first row. Block rows go to the CTAs
// in snake order from the last one up (0, 1, …, 1, 0), which balances the triangle. A CTA owns its
// block rows' blocks, and the same rows of every vector and of the panel [V W].
#pragma once
#include "async.cuh"
#include "panel.cuh"

#ifndef CLUSTER_SIZE
#define CLUSTER_SIZE 2
#endif
#ifndef CLUSTERS
#define CLUSTERS 1  // for each matrix: see cluster_f16_allreduce.cuh
#endif
#ifndef SIDE
#define SIDE 16
#endif

constexpr int MATRIX_WARPS = 12, VECTOR_WARPS = 4, THREADS = 32 * (MATRIX_WARPS + VECTOR_WARPS);
constexpr int FRAME = 64 * SIDE;
constexpr bool ALONE = CLUSTER_SIZE == 1;
// A vector warp's block rows. Loops over them count in `pass`.
constexpr int ROWS_PER_WARP =
    (SIDE + CLUSTER_SIZE * VECTOR_WARPS - 1) / (CLUSTER_SIZE * VECTOR_WARPS);
constexpr int OWN_ROWS = ROWS_PER_WARP * VECTOR_WARPS;  // block rows of one CTA, at most
static_assert(ROWS_PER_WARP <= (ALONE ? 4 : 2), "too many rows for a warp: use a larger cluster");
constexpr int MAX_BLOCKS = (triangle(SIDE) / CLUSTER_SIZE + SIDE) / CLUSTERS + OWN_ROWS;
constexpr int PANEL_TILE_BYTES = TILE_BYTES + 16;  // a block row's tiles start on different banks
constexpr int ROW_FRAGMENT_UINT4S = 2 * 4 * 32;    // a block row's −V and −W, as B fragments

enum NamedBarrier {
  ALL_WARPS = 0,
  SUMS_SENT = 1,  // among the vector warps
  SYMV_DONE = 2,  // the matrix warps arrive, and the vector warps wait
};

// A block row has a number in the frame, an owner (a CTA's rank), and an index among its owner's.
DEVICE int snake(int round, int position) {
  return round & 1 ? CLUSTER_SIZE - 1 - position : position;
}
DEVICE int own_index(uint32_t block_row) { return (SIDE - 1 - block_row) / CLUSTER_SIZE; }
DEVICE int owner(uint32_t block_row) {
  return snake(own_index(block_row), (SIDE - 1 - block_row) % CLUSTER_SIZE);
}
// Negative for one that doesn't exist.
DEVICE int block_row_of(int rank, int index) {
  return SIDE - 1 - index * CLUSTER_SIZE - snake(index, rank);
}

// How many of a CTA's block rows are `first` or later.
DEVICE int own_rows_from(int rank, int first) {
  const int rounds = static_cast<uint32_t>(SIDE - first) / CLUSTER_SIZE;
  return rounds + (block_row_of(rank, rounds) >= first);
}

// Sums are stored in the order of mma's accumulator fragments: [row g or g + 8][lane].
DEVICE int fragment_index(uint32_t row) { return row / 8 % 2 * 32 + row % 8 * 4 + row / 16 % 4; }

// Partial sums are added in fixed point: shared memory has native integer atomics, and their result
// does not depend on the order.
struct FixedPoint {
  float product;  // the scale of A·tail
  float square;   // the scale of tailᵀ·A·tail
};

// The symv's input and output for 64 rows. They lie together, so that one offset finds both.
struct alignas(16) BlockRow {
  uint16_t tail[64];  // in fp16, divided by this block row's entry of `tail_scales`
  int sums[64];       // this CTA's partial sums of A·tail, in fixed point
  float to_fixed;     // turns a product with `tail` into fixed point
};

// tailᵀ·A·tail, row k + 1 of A·tail, and the bits of element (k + 1, k + 1).
enum { SQUARE, LEAD, NEXT_DIAGONAL, SCALARS };

// Each vector warp's part of [V W]ᵀ·tail, and row k + 1 of [V W]. A warp may send these for column
// k + 1 while a peer still reads those of column k, so they are double-buffered.
struct PanelDots {
  float partials[CLUSTER_SIZE * VECTOR_WARPS][32];
  float lead_row[32];
};

template <typename T>
DEVICE T* byte_offset(T* at, int bytes) {
  return (T*)((const uint8_t*)at + bytes);
}

// Where one 64×64 block belongs.
struct alignas(16) BlockCoord {
  int block_row, column;  // as byte offsets into `block_rows`
  int own;                // own_index(block row)
  int start;              // its offset in `packed`
};

// All of a CTA's shared memory but its blocks of the matrix. The kernel's code calls it `s`.
struct VectorStorage {
  // Received in the first exchange.
  BlockRow block_rows[SIDE];
  uint16_t basis[2][64];  // the basis vector e(k+1) in its block row; by k's parity
  float tail_scales[OWN_ROWS * CLUSTER_SIZE];  // powers of two; the last block row's is first
  alignas(16) PanelDots dots[2];

  // Received in the second exchange.
  alignas(16) int partials[OWN_ROWS][CLUSTER_SIZE][64];
  int scalars[SCALARS][CLUSTER_SIZE];
  alignas(8) float2 next_column[OWN_ROWS][32];  // column k + 1, before the pending updates
  int square;                                   // this CTA's part of tailᵀ·A·tail

  alignas(16) uint8_t v[OWN_ROWS][4][PANEL_TILE_BYTES];
  uint8_t w[OWN_ROWS][4][PANEL_TILE_BYTES];
  Coefficients coefficients;
  alignas(16) uint16_t outgoing[OWN_ROWS][64];  // staging for broadcasts to the cluster
  float diagonal[16];
  Reflector reflector;
  FixedPoint fixed;
  float quantum;  // the fixed point's step for a unit vector: 2⁻³⁰ of a bound on ‖A‖
  uint64_t tail_arrived, fixed_point_ready, dots_arrived[2], products_arrived;  // mbarriers

  // This CTA's blocks, last block column first, and how many are live at each block column.
  BlockCoord coords[MAX_BLOCKS + 2 * MATRIX_WARPS];
  uint16_t live[SIDE + 1];
};

constexpr int FITTING_BLOCKS = (SHARED_PER_BLOCK - sizeof(VectorStorage)) / (16 * BLOCK_UINT4S);
constexpr int SHARED_BLOCKS = FITTING_BLOCKS < 2 * MATRIX_WARPS ? FITTING_BLOCKS : 2 * MATRIX_WARPS;
static_assert(sizeof(VectorStorage) <= SHARED_PER_BLOCK, "see f16_plan.py");

struct SharedStorage {
  VectorStorage vectors;
  uint4 blocks[SHARED_BLOCKS ? SHARED_BLOCKS : 1][BLOCK_UINT4S];  // An array can't be empty.
};
