// How block_f16.cu deals a matrix out to its warps, and its shared memory.
//
// Tiles of 16×16 are numbered from the matrix's last row and column, so the first `live` of them
// are the trailing matrix. Tile row y belongs to owner y % OWNERS, in its slot y / OWNERS. An owner
// is a vector warp and, with it, one matrix warp of each group. The groups take turns at the tile
// columns. A tile is kept if its row's slot is at most its column's. So the squares on the diagonal
// are whole, and all matrix warps run the same code.
#pragma once
#include "async.cuh"
#include "panel.cuh"

#ifndef TILES
#define TILES 32       // along the largest matrix
#define LEAST_TILES 0  // along the smallest
#define OWNERS 4       // 1 or 4
#define GROUPS 2
#define HELD_TILES 30  // in each matrix warp's registers
#define CTAS_PER_SM 1
#define MATRIX_REGISTERS 208  // With four owners, the roles trade registers.
#define VECTOR_REGISTERS 88
#endif

constexpr int MATRIX_WARPS = OWNERS * GROUPS, THREADS = 32 * (MATRIX_WARPS + OWNERS);
constexpr int SWEEPS = OWNERS / GROUPS;

DEVICE constexpr int slots_of(int tiles) { return (tiles + OWNERS - 1) / OWNERS; }
// A vector has four slots in a pass: lane (g, t) takes rows g and g + 8 of slot t.
DEVICE constexpr int passes_of(int slots) { return (slots + 3) / 4; }

// A matrix warp's column c is tile column GROUPS · c + its group. This many tiles come before it.
DEVICE constexpr int tiles_before(int column) {
  return SWEEPS * triangle(column / SWEEPS) + column % SWEEPS * (column / SWEEPS + 1);
}

constexpr int SLOTS = slots_of(TILES), PASSES = passes_of(SLOTS), COLUMNS = TILES / GROUPS;
constexpr int SHARED_TILES = tiles_before(COLUMNS) - HELD_TILES;
static_assert(SLOTS == 4 || SLOTS == 8, "a vector is one or two whole passes");

// The panel's columns, in fp16. V starts as the matrix's 16 columns after FIRST, and each is
// overwritten by the reflector whose lead row it mirrors. W is negated, so updates are added. Its
// last column is never pending, and until it is due it holds the CURRENT column of the matrix.
enum PanelColumn { FIRST = -1, V = 0, W = 16, CURRENT = 31 };
// A column is [owner][slot][16], and 16 bytes that skew the banks.
constexpr int OWNER_BYTES = SLOTS * 32, PITCH = OWNERS * OWNER_BYTES + 16;

// Each lane's sums of A·tail: rows g of the passes, then rows g + 8.
template <int COUNT>
struct alignas(8 * COUNT) RowSums {
  float at[2][COUNT];
};

// Sums along a row come from its owner's matrix warps, and those down a column from every owner.
constexpr int SOURCES = GROUPS + OWNERS;

// A term from each owner.
struct alignas(4 * OWNERS) Terms {
  float of[OWNERS];

  DEVICE float sum() const {
    Terms sums = *this;
#pragma unroll
    for (int i = OWNERS - 1; i > 0; --i) sums.of[i & (i - 1)] += sums.of[i];
    return sums.of[0];
  }
};

// block_f16.cu describes those of a column.
enum NamedBarrier { ALL_WARPS, TAIL, DOTS, SUMS, SQUARE, COLUMNS_COPIED };

struct SharedStorage {
  uint4 tiles[SHARED_TILES][MATRIX_WARPS][32];
  uint8_t panel[33][PITCH];
  uint8_t tail[OWNERS][OWNER_BYTES];
  RowSums<PASSES> sums[OWNERS][SOURCES][32];
  Terms tail_a_tail[GROUPS];
  Terms dots[32];      // [V W]ᵀ·tail
  float lead_row[32];  // row k + 1 of [V W]
  Coefficients coefficients[OWNERS];
  float diagonal[17], taus[16], offdiagonal[16];
  float negligible[OWNERS];  // squared Frobenius norms, of which the largest counts
  Terms squares[GROUPS];     // of the trailing matrix
  int panel_is_negligible;

  DEVICE uint8_t* column(int index) { return panel[index - FIRST]; }
};

static_assert(sizeof(SharedStorage) <= (SHARED_PER_BLOCK + 1024) / CTAS_PER_SM - 1024,
              "hold more tiles");

// This lane's row for an ldmatrix of a tile of the panel. With .trans it gives an A fragment, and
// `swapped`, the B fragments of the tile's transpose. Plain and `swapped`, it gives that transpose.
DEVICE int panel_lane(int lane, bool swapped) {
  const int lower = lane / 8 % 2, right = lane / 16;
  return (lane % 8 + 8 * (swapped ? lower : right)) * PITCH + 16 * (swapped ? right : lower);
}

// `opaque`, for a place in shared memory.
template <typename T>
DEVICE T* anew(T* shared) {
  return reinterpret_cast<T*>(shared_pointer(opaque(static_cast<int>(shared_address(shared)))));
}

DEVICE void sync() { barrier_sync(ALL_WARPS, THREADS); }
