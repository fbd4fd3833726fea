// The attention of one query over a part of the keys, and how such parts add up.
#pragma once
#include "approximate.cuh"

struct __align__(8) SoftmaxStats {
  // The base-2 logit that the weights are relative to. It starts finite, so that a part with no
  // visible key is free of inf - inf.
  float row_max = -3e38f;
  float row_sum = 0;
};

// 4 × WIDTH + 8 floats. combine.py allocates these, and flash.py writes them too.
template <int WIDTH>
struct Partial {
  float4 values[WIDTH];  // weighted, and not yet divided by the row sum
  // Only the first is read. All four are written, since L2 fetches a sector from memory before it
  // lets anyone read it, unless all of its 32 bytes were written.
  SoftmaxStats stats[4];
};

// A running sum of four columns of several Partials.
struct Combined {
  float4 sum = make_float4(0, 0, 0, 0);
  SoftmaxStats stats;

  DEVICE void add(float4 value, SoftmaxStats other) {
    const float row_max = fmaxf(stats.row_max, other.row_max);
    const float mine = approx_exp2(stats.row_max - row_max);
    const float theirs = approx_exp2(other.row_max - row_max);
    sum = make_float4(sum.x * mine + value.x * theirs, sum.y * mine + value.y * theirs,
                      sum.z * mine + value.z * theirs, sum.w * mine + value.w * theirs);
    stats = {row_max, stats.row_sum * mine + other.row_sum * theirs};
  }

  template <int WIDTH>
  DEVICE void store(Partial<WIDTH>& part, int quad) const {
    part.values[quad] = sum;
    if (quad < 4) part.stats[quad] = stats;
  }

  // Zero for a query with nothing to attend to.
  DEVICE float4 normalised() const {
    const float factor = stats.row_sum == 0 ? 0 : approx_rcp(stats.row_sum);
    return make_float4(sum.x * factor, sum.y * factor, sum.z * factor, sum.w * factor);
  }
};

// Combines *part(0) to *part(COUNT - 1). With the maximum found first, no term waits for another.
template <int COUNT, typename Part>
DEVICE Combined combine_all(int quad, Part part) {
  Combined all;
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    all.stats.row_max = fmaxf(all.stats.row_max, part(i)->stats[0].row_max);
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    const SoftmaxStats stats = part(i)->stats[0];
    const float4 value = part(i)->values[quad];
    const float share = approx_exp2(stats.row_max - all.stats.row_max);
    all.sum = make_float4(all.sum.x + value.x * share, all.sum.y + value.y * share,
                          all.sum.z + value.z * share, all.sum.w + value.w * share);
    all.stats.row_sum += stats.row_sum * share;
  }
  return all;
}
