// The running softmax of the two query rows that a thread holds in a wgmma accumulator.
// Value i of a tile belongs to row (i / 2) % 2, and four lanes share each row.
//
// Softmax is the same whatever is subtracted from a row, so the subtrahend need not be the row's
// maximum: it only has to keep exp() in range. `exponentiate` therefore reuses the last one, and
// saves the maximum, its shuffles and the rescaling of the output. `add_up` reports when that was
// not safe, and the caller then computes the scores again and calls `recentre` first.
#pragma once
#include "warp.cuh"

// 2^x on the FMA pipe, to a relative error of 1e-4. x = score · scale − centre is clamped to ±126.
DEVICE float polynomial_exp2(float score, float scale, float centre) {
  constexpr float RANGE = 252, ROUNDER = 12582912 - RANGE / 2;  // 1.5 · 2²³ leaves no fraction bits
  const float unit = __saturatef(fmaf(score, scale / RANGE, fmaf(centre, -1 / RANGE, 0.5f)));
  const float whole = fmaf(unit, RANGE, ROUNDER);
  const float x = fmaf(unit, RANGE, ROUNDER - whole);
  const float power = fmaf(fmaf(fmaf(0.05517167f, x, 0.24261112f), x, 0.69326099f), x, 0.99992807f);
  return __uint_as_float(__float_as_uint(power) + (__float_as_uint(whole) << 23));
}

struct Softmax {
  // Finite, so that a row that has seen no key yet gives 0 for hidden keys rather than NaN.
  static constexpr float UNSET = -3e38f;
  static constexpr float LARGEST_WEIGHT = 32768;  // must fit in fp16

  float centre[2] = {UNSET, UNSET};  // what is subtracted from the base-2 logits
  float sum[2] = {0, 0};             // this lane's part of the denominator
  float tile_sum[2];

  // Moves the centre up to the tile's maximum; `shrink` is what that does to earlier weights.
  template <int N>
  DEVICE void recentre(const float (&scores)[N], float scale, float (&shrink)[2]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float even = scores[2 * row], odd = scores[2 * row + 1];
#pragma unroll
      for (int i = 4 + 2 * row; i < N; i += 4) {
        even = fmaxf(even, scores[i]);
        odd = fmaxf(odd, scores[i + 1]);
      }
      const float moved = fmaxf(centre[row], warp_max<4>(fmaxf(even, odd)) * scale);
      shrink[row] = approx_exp2(centre[row] - moved);
      sum[row] *= shrink[row];
      centre[row] = moved;
    }
  }

  // Turns scores into weights.
  // Every BYPASS-th value bypasses the special-function unit; no score may then be -inf.
  template <int BYPASS = 0, int N>
  DEVICE void exponentiate(float (&scores)[N], float scale) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int row = i / 2 % 2;
      if (BYPASS && i % max(BYPASS, 1) == BYPASS - 1)
        scores[i] = polynomial_exp2(scores[i], scale, centre[row]);
      else
        scores[i] = approx_exp2(fmaf(scores[i], scale, -centre[row]));
    }
  }

  // Returns false if one of the weights may be too large.
  template <int N>
  DEVICE bool add_up(const float (&weights)[N], float zero) {
    float parts[4] = {zero, zero, zero, zero};
#pragma unroll
    for (int i = 0; i < N; ++i) parts[i % 4] += weights[i];
    tile_sum[0] = parts[0] + parts[1];
    tile_sum[1] = parts[2] + parts[3];
    return tile_sum[0] + tile_sum[1] <= LARGEST_WEIGHT;
  }

  DEVICE void accept() {
    sum[0] += tile_sum[0];
    sum[1] += tile_sum[1];
  }

  // Zero for a row with nothing to attend to.
  DEVICE float normaliser(int row) const {
    const float total = warp_sum<4>(sum[row]);
    return total == 0 ? 0 : approx_rcp(total);
  }
};
