// The online softmax of the two query rows that a thread holds in a wgmma accumulator.
// Value i of a tile belongs to row (i / 2) % 2, and four lanes share each row.
//
// Rescaling is lazy. What is subtracted from a row need not be its true maximum: it only has to
// keep exp() in range. `exponentiate` therefore reuses the stale one, which saves the reduction and
// the rescaling of the output. `add_up` reports when that was not safe, and the caller then
// computes the scores again and calls `update_max` first.
#pragma once
#include "warp.cuh"

struct Softmax {
  // Finite, so that a row that has seen no key yet gives 0 for hidden keys rather than NaN.
  static constexpr float UNSET = -3e38f;
  static constexpr float LARGEST_WEIGHT = 32768;  // must fit in fp16

  float row_max[2] = {UNSET, UNSET};  // of the base-2 logits, as of the last update_max
  float sum[2] = {0, 0};              // this lane's part of the denominator
  float tile_sum[2];

  // Raises row_max to the tile's maximum; `rescale` is what that does to earlier weights.
  template <int N>
  DEVICE void update_max(const float (&scores)[N], float scale, float (&rescale)[2]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float even = scores[2 * row], odd = scores[2 * row + 1];
#pragma unroll
      for (int i = 4 + 2 * row; i < N; i += 4) {
        even = fmaxf(even, scores[i]);
        odd = fmaxf(odd, scores[i + 1]);
      }
      const float moved = fmaxf(row_max[row], warp_max<4>(fmaxf(even, odd)) * scale);
      rescale[row] = approx_exp2(row_max[row] - moved);
      sum[row] *= rescale[row];
      row_max[row] = moved;
    }
  }

  // Turns scores into weights.
  template <int N>
  DEVICE void exponentiate(float (&scores)[N], float scale) const {
#pragma unroll
    for (int i = 0; i < N; ++i)
      scores[i] = approx_exp2(fmaf(scores[i], scale, -row_max[i / 2 % 2]));
  }

  // Returns false if one of the weights may be too large.
  template <int N>
  DEVICE bool add_up(const float (&weights)[N]) {
    float parts[4] = {weights[0], weights[1], weights[2], weights[3]};
#pragma unroll
    for (int i = 4; i < N; ++i) parts[i % 4] += weights[i];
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
