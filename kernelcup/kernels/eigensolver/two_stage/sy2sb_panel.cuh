// Householder QR of a tall panel P, from its Gram matrix and its top block alone. LAPACK: geqrf.
//
// R is the Cholesky factor of PᵀP up to signs, and with R known, the reflectors are those of an LU
// factorisation of P − [R; 0]: V = P·M for a triangular M. The Gram matrix has errors of 2⁻⁵²,
// which M magnifies twice. So columns are accepted only while M is small enough for fp32's
// accuracy. The caller applies M, and asks again with the Gram matrix of what is left.
#pragma once
#include "approximate.cuh"
#include "async.cuh"
#include "hints.cuh"
#include "sy2sb_blocks.cuh"

constexpr double LARGEST_SQUARED_GROWTH = 0x1p24;
constexpr int COLUMN_BARRIER = 1;

// A lane has a column, and a warp eight rows.
struct alignas(16) PanelMessages {
  double gram_row[2][BAND], r_row[2][BAND], top_row[2][BAND];
  uint32_t rejected[4];
};

DEVICE void read_eight(double (&x)[8], const double* source) {
#pragma unroll
  for (int i = 0; i < 8; i += 2) {
    const double2 pair = *reinterpret_cast<const double2*>(source + i);
    x[i] = pair.x, x[i + 1] = pair.y;
  }
}

// Warps 0 to 3, one column ahead of the others.
DEVICE void cholesky(PanelMessages& messages, const Block<double>& gram, int first, int stop) {
  const int lane = kept(threadIdx.x % 32), top = warp_index() * 8;
  double x[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) x[i] = gram.at[top + i][lane];
#pragma unroll 1
  for (int base = first / 8 * 8; base < stop; base += 8)
#pragma unroll
    for (int step = 0; step < 8; ++step) {
      const int j = base + step;
      double* row = messages.gram_row[step % 2];
      if (top == base) row[lane] = x[step];
      barrier_sync(COLUMN_BARRIER, THREADS);
      double column[8];
      read_eight(column, row + top);
      const double seed = approx_rsqrt(row[j]), error = fma(-row[j], seed * seed, 1.);
      const double inverse = fma(seed * error, fma(error, 0.375, 0.5), seed);
      const double r = row[lane] * inverse, factor = j >= first && j < stop ? r * inverse : 0;
      if (top == 0) messages.r_row[step % 2][lane] = r;
#pragma unroll
      for (int i = 0; i < 8; ++i) x[i] -= column[i] * factor;
    }
  barrier_sync(COLUMN_BARRIER, THREADS);
}

// Warps 4 to 7. Column j turns row j of the top block into row j of M, in the same registers.
DEVICE void eliminate(PanelMessages& messages, const Block<double>& gram,
                      const Block<double>& top_block, int first, int stop, Block<double>& m,
                      Block<double>& r, float* taus) {
  const int lane = kept(threadIdx.x % 32), top = warp_index() % 4 * 8;
  double x[8], scale = 1;
#pragma unroll
  for (int i = 0; i < 8; ++i) x[i] = top_block.at[top + i][lane];
  barrier_sync(COLUMN_BARRIER, THREADS);
#pragma unroll 1
  for (int base = first / 8 * 8; base < stop; base += 8)
#pragma unroll
    for (int step = 0; step < 8; ++step) {
      const int j = base + step;
      const bool active = j >= first && j < stop;
      double *row = messages.top_row[step % 2], *own = m.at[j] + top;
      if (top == base) row[lane] = x[step];
      if (top == base && active) x[step] = lane == j;
      if (lane == j)
#pragma unroll
        for (int i = 0; i < 8; i += 2) *reinterpret_cast<double2*>(own + i) = {x[i], x[i + 1]};
      barrier_sync(COLUMN_BARRIER, THREADS);
      const double* r_row = messages.r_row[step % 2];
      const double pivot = row[j] + copysign(r_row[j], row[j]);
      const double seed = approx_rcp(pivot), error = fma(-pivot, seed, 1.);
      const double minus_r = r_row[lane] * copysign(1., row[j]);
      const double rough = (row[lane] + minus_r) * seed, correction = fma(error, error, error);
      const double factor = active ? fma(rough, correction, rough) : 0;
      double column[8];
      read_eight(column, own);
#pragma unroll
      for (int i = 0; i < 8; ++i) x[i] -= column[i] * factor;
      if (lane == j && active) scale = fma(seed, correction, seed);
      if (top == 0 && active) r.at[j][lane] = -minus_r;
    }
  const bool is_reflector = lane >= first && lane < stop;
  bool rejected = false;
  __syncwarp();
  if (is_reflector) read_eight(x, m.at[lane] + top);  // The registers went on to hold rubbish.
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = top + i;
    const bool used = row >= first && row < stop && row <= lane;
    const double entry = used ? x[i] * scale : row == lane;
    m.at[lane][row] = entry;
    rejected |= used && !(entry * entry * gram.at[row][row] <= LARGEST_SQUARED_GROWTH);
  }
  const uint32_t columns = __ballot_sync(FULL_WARP, rejected && is_reflector && lane > first);
  if (lane == 0) messages.rejected[top / 8] = columns;
  if (top == 0 && is_reflector) taus[lane] = -1 / float(scale * r.at[lane][lane]);
}

// Takes columns from `first` on, at least one, and returns where it stopped. In P·mᵀ those columns
// are reflectors, but for the top block's upper triangle, and the later ones have been reflected.
DEVICE int factor_panel(PanelMessages& messages, const Block<double>& gram,
                        const Block<double>& top_block, int first, Block<double>& m,
                        Block<double>& r, float* taus) {
  for (int stop = BAND;;) {
    if (warp_index() < 4)
      cholesky(messages, gram, first, stop);
    else
      eliminate(messages, gram, top_block, first, stop, m, r, taus);
    __syncthreads();
    const uint32_t* words = messages.rejected;
    const uint32_t rejected = words[0] | words[1] | words[2] | words[3];
    if (!rejected) return stop;
    stop = __ffs(rejected) - 1;
  }
}
