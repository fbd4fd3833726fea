// The reflectors in panels of 16, each in compact WY form I − VᵀTV, and their product with a warp's
// 16 vectors. Every fp32 product is three in fp16.
#pragma once
#include "../split_f16.cuh"
#include "mma.cuh"
#include "slice.cuh"

// A 16×16 block as mma.cuh's left operand, each entry the sum of two halves.
struct SplitBlock {
  uint32_t high[4], low[4];

  DEVICE void set(int place, float first, float second) {
    split_pair(first, second, high[place], low[place]);
  }

  // As a right operand has it, so that each product's two registers are adjacent.
  DEVICE SplitBlock reordered() const {
    return {{high[0], high[2], high[1], high[3]}, {low[0], low[2], low[1], low[3]}};
  }

  // From two results that lie side by side.
  DEVICE void set(const float (&left)[4], const float (&right)[4]) {
    set(0, left[0], left[1]), set(1, left[2], left[3]);
    set(2, right[0], right[1]), set(3, right[2], right[3]);
  }
};

// A sum of products X·Yᵀ, with Y `reordered`, in three chains that don't wait for each other.
struct Sum {
  float terms[3][2][4] = {};

  DEVICE void add(const SplitBlock& x, const SplitBlock& y) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      mma_f16(terms[0][h], x.high, y.high[2 * h], y.high[2 * h + 1]);
      mma_f16(terms[1][h], x.high, y.low[2 * h], y.low[2 * h + 1]);
      mma_f16(terms[2][h], x.low, y.high[2 * h], y.high[2 * h + 1]);
    }
  }

  DEVICE float at(int h, int c) const { return terms[0][h][c] + (terms[1][h][c] + terms[2][h][c]); }

  DEVICE SplitBlock split() const {
    SplitBlock block;
#pragma unroll
    for (int p = 0; p < 4; ++p) block.set(p, at(p / 2, p % 2 * 2), at(p / 2, p % 2 * 2 + 1));
    return block;
  }
};

// A SplitBlock in shared memory, as eight 8×8 matrices.
struct alignas(16) StoredBlock {
  uint32_t high[4][32], low[4][32];

  DEVICE void store(const SplitBlock& block) {
#pragma unroll
    for (int p = 0; p < 4; ++p)
      high[p][threadIdx.x % 32] = block.high[p], low[p][threadIdx.x % 32] = block.low[p];
  }

  // It comes `reordered`.
  template <bool TRANSPOSE = false>
  DEVICE SplitBlock load() const {
    const int lane = threadIdx.x % 32, place = TRANSPOSE ? lane / 8 : lane / 16 + lane / 8 % 2 * 2;
    SplitBlock block;
    if constexpr (TRANSPOSE) {
      ldmatrix_trans(block.high, &high[place][lane % 8 * 4]);
      ldmatrix_trans(block.low, &low[place][lane % 8 * 4]);
    } else {
      ldmatrix(block.high, &high[place][lane % 8 * 4]);
      ldmatrix(block.low, &low[place][lane % 8 * 4]);
    }
    return block;
  }
};

struct Panels {
  static constexpr int BUILDERS = 4;  // warps
  static constexpr int GROUP = 4;     // blocks that are skipped together, or not at all

  StoredBlock v[BLOCKS * (BLOCKS + 1) / 2], minus_t[BLOCKS], zero;
  alignas(16) float grams[BUILDERS][16][20];

  // Panel p is zero before block p.
  static DEVICE int place(int panel, int block) { return block * (block + 1) / 2 + panel; }

  // A warp calls this. Row k of `reflectors` is read from column k + 1 to n − 1.
  DEVICE void build(int panel, int builder, const float* reflectors, const float* taus, int n) {
    const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    auto entry = [&](int k, int i) { return k < i && i < n ? reflectors[k * n + i] : 0.f; };
    const float own_tau = 16 * panel + lane % 16 < n - 1 ? taus[16 * panel + lane % 16] : 0;
    Sum sum;
#pragma unroll 2
    for (int b = panel; b < BLOCKS; ++b) {
      SplitBlock block;
#pragma unroll
      for (int p = 0; p < 4; ++p) {
        const int k = 16 * panel + g + p % 2 * 8, i = 16 * b + 2 * t + p / 2 * 8;
        block.set(p, entry(k, i), entry(k, i + 1));
      }
      v[place(panel, b)].store(block), sum.add(block, block.reordered());
    }
    auto& gram = grams[builder];
#pragma unroll
    for (int c = 0; c < 8; ++c)
      gram[g + c / 2 % 2 * 8][2 * t + c % 2 + c / 4 * 8] = sum.at(c / 4, c % 4);
    __syncwarp();

    float row[16];  // of −T (larft)
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      float along = j == lane % 16;
#pragma unroll
      for (int l = 0; l < j; ++l) along = fmaf(row[l], gram[j][l], along);
      row[j] = -__shfl_sync(FULL_WARP, own_tau, j) * along;
    }
    __syncwarp();
#pragma unroll
    for (int j = 0; j < 16; ++j) gram[lane % 16][j] = row[j];
    __syncwarp();
    SplitBlock block;
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const float* const pair = &gram[g + p % 2 * 8][2 * t + p / 2 * 8];
      block.set(p, pair[0], pair[1]);
    }
    minus_t[panel].store(block);
    if (panel == 0) zero.store({});
    __syncwarp();
  }

  // Applies the panels, from the last one back, to the rows of `z`. The code is run too few times
  // to pay for fetching a copy of it for each width.
  DEVICE void apply(float (&z)[2 * BLOCKS][4]) const {
#pragma unroll 1
    for (int panel = BLOCKS - 1; panel >= 0; --panel) {
      auto stored = [&](int b) { return b >= panel ? &v[place(panel, b)] : &zero; };
      const SplitBlock t = minus_t[panel].load();
      Sum along, step;
#pragma unroll
      for (int b = BLOCKS - 1; b >= 0; --b) {
        if ((BLOCKS - 1 - b) % GROUP == 0 && b < panel) break;
        SplitBlock own;
        own.set(z[2 * b], z[2 * b + 1]);
        along.add(own, stored(b)->load());
      }
      step.add(along.split(), t);
      const SplitBlock x = step.split();
#pragma unroll
      for (int b = BLOCKS - 1; b >= 0; --b) {
        if ((BLOCKS - 1 - b) % GROUP == 0 && b < panel) break;
        const SplitBlock y = stored(b)->load<true>();
#pragma unroll
        for (int term = 0; term < 6; ++term) {
          const uint32_t* const right = (term < 2 ? y.low : y.high) + term % 2 * 2;
          mma_f16(z[2 * b + term % 2], term / 2 == 1 ? x.low : x.high, right[0], right[1]);
        }
      }
    }
  }
};
