// The scalars of a column in cluster_f16.cu. One warp works each out for its CTA while the symv
// begins, and every CTA gets the same bits.
#pragma once
#include "cluster_f16_exchange.cuh"

// Chooses the fixed point for this column from a bound on ‖tail‖, so that no sum can overflow.
DEVICE void choose_fixed_point(VectorStorage& s, uint32_t lane) {
  constexpr int COUNT = (SIDE + 31) / 32;
  uint32_t bits[COUNT], largest = 0, squares = 0;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    bits[i] = 32 * i + lane < SIDE ? __float_as_uint(s.tail_scales[32 * i + lane]) : 0;
    largest = max(largest, bits[i]);
  }
  largest = __reduce_max_sync(FULL_WARP, largest);
  // Scales are powers of two, and the norm of a block row's tail is under 32 times its scale.
#pragma unroll
  for (int i = 0; i < COUNT; ++i) squares += 1 << 16 >> min((largest - bits[i]) >> 22, 16u);
  const float per_largest = __uint_as_float(0x7f000000u - largest) * (256 / 32);
  const float per_length = per_largest * approx_rsqrt(float(__reduce_add_sync(FULL_WARP, squares)));
  const float product = approx_rcp(s.quantum) * per_length;
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    if (32 * i + lane < SIDE)
      s.block_rows[SIDE - 1 - 32 * i - lane].to_fixed = product * __uint_as_float(bits[i]);
  mbarrier_arrive(&s.fixed_point_ready);
  if (lane == 0) s.fixed = {product, product * per_length};
}

// Sets up e(k+1) and the mbarrier for column k. One thread calls it, once column k − 1 has arrived.
DEVICE void expect_tail(VectorStorage& s, uint32_t k) {
  s.basis[k % 2][(k + 63) % 64] = 0, s.basis[k % 2][(k + 1) % 64] = HALF_ONE;
  expect_bytes(&s.tail_arrived, (SIDE - k / 64) * 128 + sizeof(s.tail_scales));
}

// In PanelDots, lane (g, t) has column g or g + 8 of V (t even) or of W. Column 15 is never
// pending, so its lane carries ‖tail‖² in `partials`, and alpha in `lead_row`.
constexpr int SPARE_LANE = 30;
DEVICE uint32_t panel_column(uint32_t lane) { return lane / 4 + lane / 2 % 2 * 8; }

// Sums the cluster's PanelDots, and forms the reflector (larfg) and the panel's Coefficients.
DEVICE void form_reflector(VectorStorage& s, uint32_t lane, uint32_t k) {
  const PanelDots& dots = s.dots[k % 2];
  if (lane == 0) expect_bytes(&s.dots_arrived[k % 2], sizeof(PanelDots));
  mbarrier_wait(&s.dots_arrived[k % 2], k / 2 % 2);
  float sums[4];
#pragma unroll
  for (int i = 0; i < CLUSTER_SIZE * VECTOR_WARPS; ++i)
    sums[i % 4] = i < 4 ? dots.partials[i][lane] : sums[i % 4] + dots.partials[i][lane];
  const float dot = (sums[0] + sums[1]) + (sums[2] + sums[3]), lead = dots.lead_row[lane];
  const Reflector h =
      make_reflector<true>(dots.lead_row[SPARE_LANE], __shfl_sync(FULL_WARP, dot, SPARE_LANE));
  const uint32_t pair = pack_half2(h.scale * dot + h.lead * lead, lead);
  store_strided(s.coefficients.rows[0] + (lane % 2 ? 0 : 16) + panel_column(lane),
                sizeof(s.coefficients.rows[0]), panel_column(lane) < k % 16 ? pair : 0);
  if (lane == 0) s.reflector = h;
}
