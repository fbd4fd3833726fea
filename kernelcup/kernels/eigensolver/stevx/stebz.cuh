// A slice's eigenvalues by multisection in fp64. A worker makes Sturm counts at two points.
//
// All 256 points first cut the whole spectrum. Then each slot cuts its own cell into five, until
// the cells are small beside every gap. The determinant is then so nearly a cubic that the last
// four points give the rest of the digits.
#pragma once
#include "slice.cuh"

constexpr double CELLS_IN_A_GAP = 48, LEAST_CELL = 2e-14;
constexpr float ROOT_ERROR = 5e-7f;  // over the gap
constexpr double CELL_WITHOUT_VECTORS = 2e-6;

// The leading minors of T − xI at two points, and how many eigenvalues lie below each.
struct Sturm {
  Terms minors[2];
  int counts[2] = {};

  DEVICE Sturm() {}

  DEVICE Sturm(const Tridiagonal& t, double first, double second) {
    const double points[] = {first, second};
    uint32_t signs[2] = {};
    double2 ahead[AHEAD];
#pragma unroll
    for (int k = 0; k < AHEAD; ++k) ahead[k] = t.rows[k];
#pragma unroll 1
    for (int start = 0; start < ORDER; start += 16) {
      // Scaling by what they were 16 rows ago keeps it out of the dependent chain.
      const int bits[] = {minors[0].magnitude(), minors[1].magnitude()};
#pragma unroll
      for (int k = 0; k < 16; ++k) {
        const double2 row = ahead[k % AHEAD];
        ahead[k % AHEAD] = t.rows[start + k + AHEAD];
#pragma unroll
        for (int p = 0; p < 2; ++p) {
          minors[p].push(fma(fma(-row.y, points[p], row.x), minors[p].last, -minors[p].previous));
          if (k == 15) minors[p].previous *= row.y;
          signs[p] = __funnelshift_l(__double2hiint(minors[p].last), signs[p], 1);
        }
      }
#pragma unroll
      for (int p = 0; p < 2; ++p)
        counts[p] += __popc((signs[p] ^ signs[p] >> 1) & 0xffff), minors[p].shrink(bits[p]);
    }
  }

  // The root of the cubic through this slot's determinants at 1, 2, 3 and 4, in that cell. The
  // cube of `bend` is about its error.
  DEVICE float root(int cell, float& bend) const {
    const int top = warp_max<2>(max(minors[0].exponent + minors[0].magnitude(),
                                    minors[1].exponent + minors[1].magnitude()));
    float f[4];
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      Terms scaled = minors[p];
      scaled.shrink(min(top - scaled.exponent, 1000));
      const float own = scaled.last;
      f[p] = __shfl_sync(FULL_WARP, own, 0, 2), f[2 + p] = __shfl_sync(FULL_WARP, own, 1, 2);
    }
    // In powers of the distance from the middle.
    const float inner = f[2] - f[1], cubic = (f[3] - f[0] - 3 * inner) / 6,
                slope = inner - cubic / 4;
    const float square = ((f[0] + f[3]) - (f[1] + f[2])) / 4,
                middle = (f[1] + f[2]) / 2 - square / 4;
    bend = fabsf(square * approx_rcp(slope));
    float x = cell - 2;
#pragma unroll
    for (int step = 0; step < 3; ++step)
      x -= fmaf(fmaf(fmaf(cubic, x, square), x, slope), x, middle) *
           approx_rcp(fmaf(fmaf(3 * cubic, x, 2 * square), x, slope));
    return fminf(fmaxf(x + 2.5f, cell), cell + 1);
  }
};

struct Multisection {
  uint8_t counts[2 * WORKERS];
  double lows[2][SLOTS];  // the lower end of each slot's cell, in alternate rounds
  alignas(4) bool rough[WORKERS / 32];

  // This worker's eigenvalue, and how far the others are at least. If `thorough`, it has every
  // digit.
  DEVICE double run(const Tridiagonal& t, const Slice& slice, double bound, bool thorough,
                    float& gap) {
    const int slot = threadIdx.x / 2, index = slice.index(slot);
    // Off centre, so that no point falls on the round eigenvalues of structured matrices.
    double low = -1.0009 * bound, cell = 2.0031 / (2 * WORKERS + 1) * bound;
#pragma unroll 1
    for (int round = 0;; ++round) {
      const int point = 2 * (round ? threadIdx.x % 2 : threadIdx.x) + 1;
      const Sturm sturm(t, fma(cell, double(point), low), fma(cell, double(point + 1), low));
      int passed = 0;
      if (round == 0) {
        counts[point - 1] = sturm.counts[0], counts[point] = sturm.counts[1];
        sync_workers();
#pragma unroll
        for (int step = WORKERS; step > 0; step /= 2)
          passed += counts[passed + step - 1] <= index ? step : 0;
        passed += counts[passed] <= index;
      } else {
        passed = warp_sum<2>((sturm.counts[0] <= index) + (sturm.counts[1] <= index));
      }
      const double origin = low;
      low = fma(cell, double(passed), low);
      if (!WITH_VECTORS && cell < CELL_WITHOUT_VECTORS) return low + cell / 2;
      if (WITH_VECTORS && round > 1) {
        double* const all = lows[round % 2];
        all[slot] = slice.uses(slot) ? low : slot ? 8 + slot : -8;
        sync_workers();
        const int other = threadIdx.x % 32 * 2;
        const double least =
            fmin(all[other + 1] - all[other], other ? all[other] - all[other - 1] : 1);
        const bool is_last = cell < LEAST_CELL;
        if (__all_sync(FULL_WARP, least > CELLS_IN_A_GAP * cell && !thorough) || is_last) {
          gap = fmin(low - all[max(slot - 1, 0)], all[min(slot + 1, SLOTS - 1)] - low) - cell;
          float bend;  // Many eigenvalues to one side make it large, even where the gap is wide.
          const float root = sturm.root(passed, bend);
          const bool is_rough = !(bend * bend * bend * float(cell) <= ROOT_ERROR * gap);
          rough[threadIdx.x / 32] = __any_sync(FULL_WARP, is_rough && slice.owns(slot));
          sync_workers();
          if (is_last || !*reinterpret_cast<uint32_t*>(rough))
            return fma(cell, double(root), origin);
        }
      }
      cell *= 0.2;
    }
  }
};
