// The scalars of one Householder step H = I − tau·v·vᵀ (larfg), shared by the sytrd kernels.
//
// Below the diagonal, column k is `alpha` (in row k + 1, the lead row) and its `tail` (LAPACK's x).
// The kernels multiply the matrix by the tail as it is, while its norm is still being summed, and
// normalise afterwards: v = lead·e(k+1) + scale·tail. That leaves one reduction a column instead of
// three.
#pragma once
#include "approximate.cuh"
#include "half.cuh"

struct alignas(16) Reflector {
  float scale;
  float lead;
  float tau;
  float offdiagonal;  // LAPACK's beta
};

// If ‖tail‖² is below this, H = I. Scaled matrices have a norm of at least 1/32.
constexpr float NEGLIGIBLE_SQUARE = 1e-20f;

// With HALF, `scale` is a power of two and `lead` is rounded, so that v is exact in fp16. Either
// way tau comes from the v that is stored, which keeps H orthogonal to fp32 accuracy.
template <bool HALF>
DEVICE Reflector make_reflector(float alpha, float tail_square) {
  const float pivot = alpha + copysignf(approx_sqrt(alpha * alpha + tail_square), alpha);
  Reflector h;
  if constexpr (HALF) {
    h.scale = __uint_as_float(0x7e800000u - (__float_as_uint(pivot) & 0x7f800000u));
    h.lead = half_to_float(float_to_half(pivot * h.scale));
  } else {
    h.scale = approx_rcp(pivot);
    h.lead = 1.f;
  }
  const float scaled_square = h.scale * tail_square;
  h.tau = 2.f * approx_rcp(h.lead * h.lead + h.scale * scaled_square);
  h.offdiagonal = alpha - h.tau * h.lead * (h.lead * alpha + scaled_square);
  return tail_square < NEGLIGIBLE_SQUARE ? Reflector{0.f, 0.f, 0.f, alpha} : h;
}

// H·A·H = A − v·wᵀ − w·vᵀ, where w = tau·A·v − shift·v.
struct Rank2Update {
  float shift;
  float w_lead;  // w in row k + 1
};

// `tail_a_tail` is tailᵀ·A·tail, `a_tail` is row k + 1 of A·tail, and `next_diagonal` is
// A(k + 1, k + 1). `pending` is to be subtracted from vᵀ·A·v, and from row k + 1 of A·v.
DEVICE Rank2Update make_rank2_update(const Reflector& h, float tail_a_tail, float a_tail,
                                     float next_diagonal, float2 pending = {}) {
  const float av_lead = h.scale * a_tail + h.lead * next_diagonal;
  const float vav = h.scale * (h.scale * tail_a_tail + h.lead * a_tail) + h.lead * av_lead;
  const float shift = 0.5f * h.tau * h.tau * (vav - pending.x);
  return {shift, h.tau * (av_lead - pending.y) - shift * h.lead};
}

// One row of the step's results.
struct RowStep {
  float v;
  float w;
  float next;  // column k + 1 after the step
};

// `below` is the row's distance below row k + 1; `av` and `column` are A·v and column k + 1 there.
DEVICE RowStep step_row(const Reflector& h, const Rank2Update& update, int below, float v_tail,
                        float av, float column) {
  const float v = below == 0 ? h.lead : v_tail;
  const float w = h.tau * av - update.shift * v;
  return {v, below < 0 ? 0.f : w, column - v * update.w_lead - w * h.lead};
}
