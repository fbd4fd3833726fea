// The warp that holds a position's bulge B, the block left of its diagonal one.
#pragma once
#include "approximate.cuh"
#include "position.cuh"
#include "wgmma.cuh"

constexpr float NEGLIGIBLE = 1e-15f;  // A column this short is left as it is.

// A corner travels as its square, with its sign. That is ready a root earlier.
DEVICE float signed_square(float value) { return value * fabsf(value); }
DEVICE float signed_root(float square) { return copysignf(approx_sqrt(fabsf(square)), square); }

// H·x = beta·e₀. If the tail of x is negligible, H = I.
DEVICE float beta_square(float alpha, float tail_square) {
  const float square = copysignf(alpha * alpha + tail_square, alpha);
  return tail_square < NEGLIGIBLE * NEGLIGIBLE ? square : -square;
}

// v = scale·(lead, x₁, x₂, …).
struct Reflector {
  float lead, scale;

  DEVICE Reflector(float alpha, float tail_square) {
    const bool is_identity = tail_square < NEGLIGIBLE * NEGLIGIBLE;
    lead = alpha + copysignf(approx_sqrt(alpha * alpha + tail_square), alpha);
    // A Newton step, since the estimate's bias would add up over thousands of reflectors.
    const float half_square = 0.5f * lead * lead + 0.5f * tail_square;
    const float root = approx_rsqrt(half_square);
    const float error = 1.f - half_square * root * root;
    scale = is_identity ? 0.f : root + 0.5f * root * error;
  }
};

struct BulgeWarp {
  Tile b;
  Lane lane;
  Views own;
  float *shares, *down, *up;
  uint32_t has_above;

  DEVICE void sweep(Turn turn, uint32_t has_below, float* e) {
    store_first_column(own.rows + BULGE_COLUMN, b, lane);
    float u[8], u_entry;
    while (__any_sync(FULL_WARP, poll(u_entry, own.entry + RIGHT, turn) & has_above)) continue;
    __syncwarp();
    const int right = RIGHT + turn.slot * BAND;
    load(u, own.columns + right);
    const float u_first = own.whole[right], u_last = own.whole[right + BAND - 1];
    float x[4];
    load(x, own.rows + BULGE_COLUMN);

    // B ← B·(I − u·uᵀ), whose first column x gives the reflector. The last column comes late. So
    // does the last row, which is zero but for the corner.
    float y[4], column[4];
    if (lane.has_last_column()) u[7] = 0;
    multiply(y, b, u);
    if (lane.has_last_column()) u[7] = u_last;
    uint32_t late = poll(column, own.rows + COLUMN, turn);
    sum_rows(y);
    while (__any_sync(FULL_WARP, late & 1)) late = poll(column, own.rows + COLUMN, turn);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      y[i] += column[i] * u_last;
      x[i] -= y[i] * u_first;
      if (lane.has_last_column()) b[i][7] = column[i];
    }
    const float first = x[0];
    if (lane.has_first_row()) x[0] = 0;
    if (lane.has_last_row()) x[3] = 0;
    float tail_square = (x[0] * x[0] + x[1] * x[1]) + (x[2] * x[2] + x[3] * x[3]);
    tail_square += __shfl_xor_sync(FULL_WARP, tail_square, 4);
    const float alpha = __shfl_sync(FULL_WARP, first, 0);
    subtract_outer(b, y, u);
    tail_square += __shfl_xor_sync(FULL_WARP, tail_square, 8);
    float sums[9], square;
    late = poll(square, own.whole + CORNER, turn);
    tail_square += __shfl_xor_sync(FULL_WARP, tail_square, 16);
#pragma unroll
    for (int i = 0; i < 4; ++i) x[i] = flushed(x[i]);
    const float x_entry = lane.entry_of(x);
    // Left alone, the compiler moves the update from under these shuffles to the critical path.
#pragma unroll
    for (int i = 0; i < 4; ++i) pin_registers(b[i]);
    pin_registers(x);
    const float share_of_corner = -u_last * u_first;
    float whole_tail;
    while (true) {
      whole_tail = tail_square + fabsf(square) * (share_of_corner * share_of_corner);
      if (!__any_sync(FULL_WARP, late & has_below)) break;
      late = poll(square, own.whole + CORNER, turn);
    }
    if (has_above & lane.index == 0) send(up, turn.next(), beta_square(alpha, whole_tail));
    const Reflector h(alpha, whole_tail);
    const float corner = signed_root(square);
    const float y_last = corner * u_last, x_last = flushed(corner * share_of_corner);
    const float v = h.scale * (lane.index == 0 ? h.lead : lane.index == 31 ? x_last : x_entry);
    if (has_below) send(down, turn, v);
    send_locally(own.entry + REFLECTOR, turn, v);

    // B ← B − v·zᵀ with z = Bᵀ·v.
    float share[8];
#pragma unroll
    for (int j = 0; j < 8; ++j)
      share[j] = x[0] * b[0][j] + x[1] * b[1][j] + x[2] * b[2][j] + x[3] * b[3][j];
    if (lane.has_first_row()) store(own.columns + TOP, b[0]);
    pin_registers(share);
    store(shares, share);
    __syncwarp();
#pragma unroll
    for (int r = 0; r < 9; ++r) sums[r] = own.entry[SHARES + r * SHARES_PITCH];
    const float top = sums[8], bottom = (lane.index == 31 ? corner : 0.f) - y_last * u_entry;
    const float middle =
        ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
    const float scaled_z = h.scale * h.scale * (middle + x_last * bottom + h.lead * top);
    own.entry[Z] = scaled_z;
    if (has_above && lane.index > 0) send(up, turn.next(), top - h.lead * scaled_z);
    __syncwarp();
    float z[8];
    load(z, own.columns + Z);
    const float offdiagonal = signed_root(beta_square(alpha, whole_tail));
    if (!has_above) *e = offdiagonal;
    x[3] = lane.has_last_row() ? x_last : x[3];
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const float last_row = (j == 7 && lane.index == 31 ? corner : 0.f) - y_last * u[j];
      b[3][j] = lane.has_last_row() ? last_row : b[3][j];
    }
    subtract_outer(b, x, z);
    shift(b);
  }
};
