// A slice's eigenvectors, from the solutions u and w of (T − λI)x = 0 that start at T's two ends.
//
// The vector is u down to the row where |u·w| is largest, and w from there on. It violates only
// that row's equation, by their Wronskian over u·w. This is a twisted factorisation with no
// division. The solutions grow beyond any float, so they are kept in a format of their own.
#pragma once
#include "slice.cuh"

// 14 signed bits of exponent, 17 of mantissa, then the sign. As an integer it is nearly a
// logarithm.
typedef int Wide;
constexpr int WIDE_ONE = 1 << 18;

DEVICE Wide to_wide(double x, int exponent) {
  const uint32_t high = __double2hiint(x);
  return ((high & 0x7ffffff8) >> 2) + (high >> 31) + (exponent - 1023) * WIDE_ONE;
}

// x/2^(the exponent of `unit`), which must be in range or below it.
DEVICE float from_wide(Wide x, Wide unit) {
  const uint32_t biased = max(x + (127 * WIDE_ONE - (unit & -WIDE_ONE)), 0);
  return __uint_as_float(biased * 0x80000020u);
}

struct Solutions {
  static constexpr int PITCH = ORDER + 8;
  alignas(16) Wide entries[2][SLOTS][PITCH];  // u, and w from its last entry up
  Wide wronskians[SLOTS];

  // A worker runs one recurrence.
  DEVICE void solve(const Tridiagonal& t, double eigenvalue) {
    const int slot = threadIdx.x / 2, side = threadIdx.x % 2;
    Terms x;
    double2 steps[AHEAD];
    double inverses[AHEAD];
#pragma unroll
    for (int k = 0; k < AHEAD; ++k) steps[k] = t.steps[side][k], inverses[k] = t.inverses[side][k];
#pragma unroll 1
    for (int start = 0; start < ORDER; start += 16) {
      const int bits = x.magnitude();
      Wide kept[4];
#pragma unroll
      for (int k = 0; k < 16; ++k) {
        kept[k % 4] = to_wide(x.last, x.exponent);
        if (k % 4 == 3)
          *reinterpret_cast<int4*>(&entries[side][slot][start + k - 3]) =
              make_int4(kept[0], kept[1], kept[2], kept[3]);
        const double2 step = steps[k % AHEAD];
        const double inverse = inverses[k % AHEAD];
        steps[k % AHEAD] = t.steps[side][start + k + AHEAD];
        inverses[k % AHEAD] = t.inverses[side][start + k + AHEAD];
        x.push(fma((eigenvalue - step.x) * inverse, x.last, step.y * inverse * x.previous));
      }
      x.shrink(bits);
    }
    if (side == 0) wronskians[slot] = to_wide(x.last, x.exponent);
    __syncwarp();
  }

  // u and w in rows k and k + 1, for an even k.
  DEVICE void read(int slot, int k, Wide (&u)[2], Wide (&w)[2]) const {
    const int2 down = *reinterpret_cast<const int2*>(&entries[0][slot][k]);
    const int2 up = *reinterpret_cast<const int2*>(&entries[1][slot][ORDER - 2 - k]);
    u[0] = down.x, u[1] = down.y, w[0] = up.y, w[1] = up.x;
  }

  // Four lanes put a slot's vector into row g + 8·HALF of `z`, which mma.cuh lays out. Returns its
  // squared length, and in `violation` the residual's.
  template <int HALF>
  DEVICE float join(int slot, float (&z)[2 * BLOCKS][4], float& violation) const {
    const int first = threadIdx.x % 4 * 2;
    Wide u[2], w[2];
    int best[2] = {-0x7fffffff, -0x7fffffff};
#pragma unroll
    for (int k = 0; k < ORDER; k += 8) {
      read(slot, first + k, u, w);
#pragma unroll
      for (int c = 0; c < 2; ++c) best[c] = max(best[c], ((u[c] + w[c]) & ~255) | (k + c));
    }
    const int twist = warp_max<4>(max(best[0], best[1]) | first) & 255;
    const Wide u_unit = entries[0][slot][twist], w_unit = entries[1][slot][ORDER - 1 - twist];
    const float u_twist = from_wide(u_unit, u_unit), w_twist = from_wide(w_unit, w_unit);
    const Wide product = (u_unit & -WIDE_ONE) + (w_unit & -WIDE_ONE);
    violation = fabsf(from_wide(min(wronskians[slot], product + 8 * WIDE_ONE), product));

    float squares[2] = {};
#pragma unroll
    for (int k = 0; k < ORDER; k += 8) {
      read(slot, first + k, u, w);
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        const float entry = k + c <= twist - first ? from_wide(u[c], u_unit) * w_twist
                                                   : from_wide(w[c], w_unit) * u_twist;
        z[k / 8][2 * HALF + c] = entry, squares[c] = fmaf(entry, entry, squares[c]);
      }
    }
    return warp_sum<4>(squares[0] + squares[1]);
  }
};
