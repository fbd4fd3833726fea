// The roots of the secular function f(λ) = 1 + Σ weight / (pole − λ), one to a lane. LAPACK: laed4.
//
// Each root is kept as its nearer pole and a shift from there, and found by Gragg's iteration: a
// step fits a constant and the two enclosing poles to f, f′ and f″. Convergence is monotonic and
// cubic from anywhere between them. Poles lie on a grid of spacing GRID. The iteration stops when a
// step is under LAST_STEP of the shift, or f is within its rounding NOISE.
#pragma once
#include "approximate.cuh"
#include "generators.cuh"

#if FP64
constexpr real GRID = 0x1p-42, LAST_STEP = 0x1p-10, NOISE = 0x1p-36;

DEVICE real reciprocal(real x) {  // good to 2⁻³⁹
  const real seed = approx_rcp(x);
  return fma(fma(-x, seed, 1.0), seed, seed);
}
DEVICE real square_root(real x) { return sqrt(x); }
#else
constexpr real GRID = 0x1p-24f, LAST_STEP = 0x1p-4f, NOISE = 0x1p-22f;

DEVICE real reciprocal(real x) { return approx_rcp(x); }
DEVICE real square_root(real x) { return approx_sqrt(x); }
#endif

// With EXTRAPOLATES, only the poles near a warp's roots are summed at every step. The others' sum
// comes from its Taylor series, unless the remainder could move the shift by SERIES_ERROR of
// itself. Nearness alone is no test: the two roots beside a light pole may be far closer than their
// intervals are wide.
#ifndef EXTRAPOLATES
#define EXTRAPOLATES 0
#endif
constexpr int NEAR_POLES = 16;  // on either side
constexpr real SERIES_ERROR = 0x1p-11f;

constexpr int MAX_STEPS = 40;
constexpr int WIDE_CHUNK = 8;

// Lanes that share one sum, a chunk each in turn. A warp holds `stride` groups, interleaved.
struct LaneGroup {
  int stride, member, members;

  DEVICE static LaneGroup alone() { return {32, 0, 1}; }
  DEVICE static LaneGroup one_of(int log_groups) {
    return {1 << log_groups, int(threadIdx.x % 32) >> log_groups, 32 >> log_groups};
  }
  // Among the groups of the CTA.
  DEVICE int index() const { return threadIdx.x / 32 * stride + (threadIdx.x & (stride - 1)); }
  template <typename T>
  DEVICE T sum(T x) const {
#pragma unroll 1
    for (int step = stride; step < 32; step *= 2) x += __shfl_xor_sync(FULL_WARP, x, step);
    return x;
  }
  DEVICE real product(real x) const {
#pragma unroll 1
    for (int step = stride; step < 32; step *= 2) x *= __shfl_xor_sync(FULL_WARP, x, step);
    return x;
  }
};

// Calls visit(start, poles) on this lane's share of the chunks, up to the first deflated pole.
// Live poles come first, in ascending order. Deflated ones weigh nothing.
template <int CHUNK, typename Visit>
DEVICE void for_each_live_chunk(const real* pole, int size, LaneGroup group, Visit visit,
                                int first = 0) {
  bool live = true;
  first += group.member * CHUNK;
#pragma unroll 1
  for (int start = first; start < size && live; start += group.members * CHUNK) {
    const Chunk<CHUNK> poles = load_chunk<CHUNK>(pole + start);
    visit(start, poles);
    live = poles.at[CHUNK - 1] < DEFLATED;
  }
}

struct Root {
  real origin, shift;  // the nearer pole, and the way from there to the root
  real slope;          // τ²f′ there, by the last step's model
};

// τf, τ²f′ and τ³f″/2 at the shift τ. Scaled like this, no term exceeds its weight.
struct Derivatives {
  real f, slope, curvature;

  // At the same point, for −τ.
  DEVICE Derivatives mirrored() const { return {-f, slope, -curvature}; }
  // At τ·growth.
  DEVICE Derivatives extrapolated(real growth) const {
    const real way = growth - 1, slope_halfway = fma(way, curvature, slope);
    return {growth * fma(way, slope_halfway, f),
            growth * growth * fma(way, curvature, slope_halfway),
            growth * growth * growth * curvature};
  }
};

struct Slots {
  int first, end;
};

DEVICE int nth_set_bit(uint32_t mask, int n) {
  int position = 0;
#pragma unroll
  for (int width = 16; width > 0; width /= 2)
    if (__popc(mask & ((1u << (position + width)) - 1)) <= n) position += width;
  return position;
}

// Most roots take two or three steps and a few take eight. So where a warp lies within one block
// of the matrix, its finished lanes help those in `pending`, and a straggler costs little.
template <int CHUNK, int COUNT>
DEVICE Derivatives sum_poles(const real* pole, const real* weight, const Slots (&ranges)[COUNT],
                             Root root, uint32_t pending, bool pooled) {
  const int lane = threadIdx.x % 32, waiting = __popc(pending);
  pooled = pooled && waiting <= 16;
  real origin = root.origin, scale = reciprocal(root.shift);
  LaneGroup group = LaneGroup::alone();
  if (pooled) {
    group = LaneGroup::one_of(32 - __clz(waiting - 1));
    const int owner = nth_set_bit(pending, min(lane & (group.stride - 1), waiting - 1));
    origin = __shfl_sync(FULL_WARP, origin, owner);
    scale = __shfl_sync(FULL_WARP, scale, owner);
  }
  Derivatives sums = {0, 0, 0};
  const auto add = [&](int start, const Chunk<CHUNK>& poles) {
    const Chunk<CHUNK> weights = load_chunk<CHUNK>(weight + start);
#pragma unroll
    for (int k = 0; k < CHUNK; ++k) {
      const real ratio = reciprocal(fma(poles.at[k] - origin, scale, real(-1)));
      const real term = weights.at[k] * ratio, square = term * ratio;
      sums.f += term;
      sums.slope += square;
      sums.curvature = fma(square, ratio, sums.curvature);
    }
  };
#pragma unroll
  for (const Slots range : ranges)
    for_each_live_chunk<CHUNK>(pole, range.end, group, add, range.first);
  if (pooled) {
#pragma unroll 1
    for (int step = group.stride; step < 32; step *= 2) {
      sums.f += __shfl_xor_sync(FULL_WARP, sums.f, step);
      sums.slope += __shfl_xor_sync(FULL_WARP, sums.slope, step);
      sums.curvature += __shfl_xor_sync(FULL_WARP, sums.curvature, step);
    }
    const int helper = __popc(pending & ((1u << lane) - 1));
    sums.f = __shfl_sync(FULL_WARP, sums.f, helper);
    sums.slope = __shfl_sync(FULL_WARP, sums.slope, helper);
    sums.curvature = __shfl_sync(FULL_WARP, sums.curvature, helper);
  }
  return sums;
}

// Gragg's step: fits a constant and the two enclosing poles to the moments, and returns the factor
// by which that model's root changes the shift. `own` is the weight of the origin.
DEVICE real gragg_factor(Derivatives at, real reach, real gap, real own) {
  const real r = reach * reciprocal(gap - reach), per_slope = reciprocal(at.slope);
  const real entry = (gap - reach) * reciprocal(gap);  // 1 / (1 + r)
  const real near = fmax((r * at.slope - at.curvature) * entry, own) * per_slope;
  const real far = fmax((at.slope + at.curvature) * entry, real(0)) * per_slope;
  const real level = at.f * per_slope + near;
  const real a = far - r * level, b = level * (1 + r) + near * r - far, c = near * (1 + r);
  const real root = square_root(fmax(b * b + 4 * a * c, real(0)));
  const real factor = (b >= 0 ? 2 * c : root - b) * reciprocal(b >= 0 ? b + root : 2 * a);
  return fmax(factor, GRID);
}

// In that model only the far pole's share of τ²f′ depends on the shift.
DEVICE real slope_after_step(Derivatives at, real reach, real next, real gap) {
  const real far = (at.slope + at.curvature) * (gap - reach) * reciprocal(gap);
  const real growth = next * (gap - reach) * reciprocal(reach * (gap - next));
  return at.slope + far * (growth * growth - 1);
}

// The root above pole[slot], for the lanes that want one. The whole warp calls this.
template <int CHUNK>
DEVICE Root find_root(const real* pole, const real* weight, int size, real rho, int slot,
                      bool wanted, bool pooled) {
  // The last root is at most 2ρ above its pole. A weightless pole closes its interval.
  const bool inner = slot + 1 < size && pole[slot + 1] < DEFLATED;
  const real gap = !wanted ? 1 : inner ? pole[slot + 1] - pole[slot] : real(4.125) * rho;
  Root root = {pole[slot], wanted ? gap / 2 : real(0.5)};
  real own = weight[slot];
  Slots near = {0, size};
  Derivatives far = {0, 0, 0};
  real far_shift = root.shift, clearance = DEFLATED;  // from the interval to the far poles
  if (EXTRAPOLATES) {
    near = {max(__shfl_sync(FULL_WARP, slot, 0) - NEAR_POLES & -CHUNK, 0),
            min(__shfl_sync(FULL_WARP, slot, 31) + NEAR_POLES + CHUNK & -CHUNK, size)};
    if (near.first > 0) clearance = root.origin - pole[near.first - 1];
    if (near.end < size && pole[near.end] < DEFLATED)
      clearance = fmin(clearance, pole[near.end] - root.origin - gap);
  }
#pragma unroll 1
  for (int step = 0; step < MAX_STEPS; ++step) {
    const uint32_t pending = __ballot_sync(FULL_WARP, wanted);
    if (!pending) break;
    Derivatives at = sum_poles<CHUNK>(pole, weight, {near}, root, pending, pooled);
    if (EXTRAPOLATES) {
      const real growth = root.shift * reciprocal(far_shift);
      const real ratio = (root.shift - far_shift) * reciprocal(clearance);
      const real remainder = far.slope * ratio * ratio * growth * (fabs(growth - 1) + growth);
      Derivatives rest = far.extrapolated(growth);
      const bool stale =
          wanted && (step == 0 || remainder > SERIES_ERROR * (at.slope + rest.slope));
      if (const uint32_t lanes = __ballot_sync(FULL_WARP, stale)) {
        const Derivatives fresh = sum_poles<CHUNK>(
            pole, weight, {Slots{0, near.first}, Slots{near.end, size}}, root, lanes, pooled);
        if (stale) rest = far = fresh, far_shift = root.shift;
      }
      at = {at.f + rest.f, at.slope + rest.slope, at.curvature + rest.curvature};
    }
    if (!wanted) continue;
    at.f += root.shift;
    if (step == 0 && inner && at.f < 0) {
      root = {pole[slot + 1], -root.shift};
      own = weight[slot + 1];
      at = at.mirrored(), far = far.mirrored(), far_shift = -far_shift;
    }
    const real reach = fabs(root.shift);
    const real next = fmin(reach * gragg_factor(at, reach, gap, own), gap / 2);
    root.shift = copysign(next, root.shift);
    root.slope = slope_after_step(at, reach, next, gap);
    wanted = fabs(next - reach) > LAST_STEP * reach &&
             fabs(at.f) > NOISE * (reach + square_root(2 * rho * at.slope));
  }
  return root;
}
