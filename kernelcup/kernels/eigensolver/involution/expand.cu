// Multiplies the reflectors out, sorts the vectors by sign, and sketches their residuals. LAPACK:
// orgqr.
//
// A CTA keeps 32 vectors in registers, in fp32, and takes them from the identity through their own
// panel and all before it. V is exact in fp16, since any V gives an orthogonal product. All else
// goes in as two halves, so the vectors are orthogonal to about fp32's accuracy. SPLIT warps share
// 16 vectors, and take the tiles of their components in turn. The sketch AG follows the panels.
#include "../sketch/sketch.cuh"
#include "async.cuh"
#include "tile.cuh"

constexpr int SPLIT = (PANELS + 7) / 8, OWN = (PANELS + SPLIT - 1) / SPLIT, THREADS = 64 * SPLIT;

struct SharedStorage {
  Panel panels[2];
  float4 parts[2][SPLIT][4][32];
  uint64_t arrived[2];
};

#ifdef SHARED_BYTES
static_assert(sizeof(SharedStorage) <= SHARED_BYTES, "the launcher gives too little");
#endif

// Copies `rows` rows of `chunks` each, leaving a gap of GAP chunks after each.
constexpr int GAP = 2;

DEVICE void start_copy(void* shared, const void* global, int rows, int chunks, uint64_t* barrier) {
  uint4* const to = static_cast<uint4*>(shared);
  const uint4* const from = static_cast<const uint4*>(global);
#if HAS_TMA
  // A warp issues its copies one by one, so the rows are dealt out.
  const int row = threadIdx.x % 32 * (THREADS / 32) + threadIdx.x / 32;
  if (row == 0) mbarrier_arrive_expect_tx(barrier, 16 * rows * chunks);
  if (row < rows)
    cp_async_bulk(to + row * (chunks + GAP), from + row * chunks, 16 * chunks, barrier);
#else
#pragma unroll 4
  for (int i = threadIdx.x; i < rows * chunks; i += THREADS)
    cp_async16(to + i + (rows > 1 ? i / chunks * GAP : 0), from + i);
  cp_async_arrive(barrier);
#endif
}

// The lane's row of an 8×8 matrix for ldmatrix. Of each 16 rows, 4t + 2j + e stands in for row
// 8j + 2t + e, so that a lane holds four neighbouring components.
DEVICE const uint4* matrix_row(const Tile& tile, int j, int chunk) {
  const int t = threadIdx.x % 8 / 2;
  return tile.chunks + (j / 2 * 16 + 4 * t + j % 2 * 2 + threadIdx.x % 2) * 4 + (chunk ^ t);
}

// For a product with the tile's transpose.
DEVICE void read_rows(Right& right, const Tile& tile) {
#pragma unroll
  for (int j = 0; j < 4; ++j) ldmatrix(right[j], matrix_row(tile, j, threadIdx.x % 32 / 8));
}

// For a product with the tile itself.
DEVICE void read_columns(Right& right, const Tile& tile) {
#pragma unroll
  for (int j = 0; j < 4; ++j) ldmatrix_trans(right[j], matrix_row(tile, threadIdx.x % 32 / 8, j));
}

// Adds up the parts that the warps of a group hold.
DEVICE void add_parts(Sums& sums, SharedStorage& shared, int group, int part) {
  if (SPLIT == 1) return;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int j = 0; j < 4; ++j)
    shared.parts[group][part][j][lane] =
        make_float4(sums[j][0], sums[j][1], sums[j][2], sums[j][3]);
  barrier_sync(1 + group, 32 * SPLIT);
#pragma unroll
  for (int other = 1; other < SPLIT; ++other)
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float4 x = shared.parts[group][(part + other) % SPLIT][j][lane];
      sums[j][0] += x.x, sums[j][1] += x.y, sums[j][2] += x.z, sums[j][3] += x.w;
    }
}

// Y ← Y − Y·V·Tᵀ·Vᵀ, where Y is zero before tile `first`. With two warps to a scheduler, each must
// prepare its next tile while it multiplies.
DEVICE void reflect(Sums (&y)[OWN], SharedStorage& shared, int p, int first, int group, int part) {
  const Panel& panel = shared.panels[p % 2];
  const auto tile = [&](int c) -> const Tile& {
    return panel.slots[2 + min(SPLIT * c + part, PANELS - 1)];  // Beyond the last, Y is zero.
  };
  Sums projection = {}, weights = {};
  Right right[2];
  Halves left[2];
  read_columns(right[(OWN - 1) % 2], tile(OWN - 1));
  left[(OWN - 1) % 2] = split(y[OWN - 1]);
#pragma unroll
  for (int c = OWN - 1; c >= 0; --c) {
    if (SPLIT * c + part < first) break;
    if (c) read_columns(right[(c + 1) % 2], tile(c - 1)), left[(c + 1) % 2] = split(y[c - 1]);
    multiply_add(projection, left[c % 2].high, right[c % 2]);
    multiply_add(projection, left[c % 2].low, right[c % 2]);
  }
  read_rows(right[0], panel.slots[p]), read_rows(right[1], panel.slots[p + 1]);
  add_parts(projection, shared, group, part);
  left[0] = split(projection);
  multiply_add(weights, left[0].high, right[1]), multiply_add(weights, left[0].low, right[0]);
  multiply_add(weights, left[0].high, right[0]);
  read_rows(right[(OWN - 1) % 2], tile(OWN - 1));
  left[0] = split(weights);
#pragma unroll
  for (int c = OWN - 1; c >= 0; --c) {
    if (SPLIT * c + part < p) break;
    if (c) read_rows(right[(c + 1) % 2], tile(c - 1));
    if (SPLIT * c + part >= PANELS && PANELS % SPLIT) continue;
    multiply_add(y[c], left[0].low, right[c % 2]), multiply_add(y[c], left[0].high, right[c % 2]);
  }
}

// The grid is batch × PANELS, and P = 32·PANELS.
//   panels     in       with `negatives`, from factor.cu
//   sketches   in       with `norms`, from multiply_probes.cu, at a scale of 1
//   limit      in       of ‖r‖₂/‖A‖₁ for each residual r = Aq − λq
//   values     out      [batch, n]
//   vectors    out      [batch, P, P], a vector to a row
//   residuals  out      [batch, PANELS]: a row Gᵀr for each vector, over the limit on ‖r‖₂
//   doubtful   out      its count is cleared, for list_doubtful.cu
extern "C" __global__ void __launch_bounds__(THREADS)
    expand(const Panel* __restrict__ panels, const uint32_t* __restrict__ negatives,
           const uint4* __restrict__ sketches, const float* __restrict__ norms, int n, int seed,
           float limit, float* values, float* vectors, Tile* residuals, int* doubtful) {
  DYNAMIC_SHARED(memory);
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(memory);
  const int64_t matrix = blockIdx.x / PANELS;
  const int slab = PANELS - 1 - blockIdx.x % PANELS, lane = threadIdx.x % 32;
  const int warp = __shfl_sync(FULL_WARP, threadIdx.x / 32, 0);
  const int group = warp / SPLIT, part = warp % SPLIT, top = 16 * group + lane / 4;
  panels += matrix * PANELS;
  if (threadIdx.x < 2) mbarrier_init(shared.arrived + threadIdx.x, HAS_TMA ? 1 : THREADS);
  mbarrier_init_fence();
  __syncthreads();
  const auto fetch = [&](int p) {
    start_copy(shared.panels[p % 2].slots + p, panels[p].slots + p, 1, 128 * (2 + PANELS - p),
               shared.arrived + p % 2);
  };
  fetch(slab);
  if (blockIdx.x + threadIdx.x == 0) *doubtful = 0;
  const uint32_t signs = lane < PANELS ? negatives[matrix * PANELS + lane] : 0;
  const float norm = lane < PANELS ? norms[matrix * PANELS + lane] : 0.f;

  Sums y[OWN];
#pragma unroll
  for (int e = 0; e < 16; ++e) {
    const int component = e / 8 * 16 + lane % 4 * 4 + e / 4 % 2 * 2 + e % 2;
    const float one = component == top + e / 2 % 2 * 8;
#pragma unroll
    for (int c = 0; c < OWN; ++c) y[c][e / 4][e % 4] = SPLIT * c + part == slab ? one : 0.f;
  }
#pragma unroll 1
  for (int p = slab; p >= 0; --p) {
    __syncthreads();
    if (p)
      fetch(p - 1);
    else
      start_copy(shared.panels + 1, sketches + matrix * SKETCH_ROWS * 4 * PANELS, PROBES,
                 4 * PANELS, shared.arrived + 1);
    mbarrier_wait(shared.arrived + p % 2, (slab - p) / 2 % 2);
    reflect(y, shared, p, p + (p < slab), group, part);
  }

  // A stable sort by sign, which leaves the padding last.
  const int count = warp_sum(__popc(signs)), before = warp_sum(lane < slab ? __popc(signs) : 0);
  const uint32_t own_signs = __shfl_sync(FULL_WARP, signs, slab);
  float own_values[2];
  float4* rows[2];
#pragma unroll
  for (int below = 0; below < 2; ++below) {
    const int k = top + 8 * below, earlier = before + __popc(own_signs & ((1u << k) - 1));
    const bool negative = own_signs >> k & 1;
    const int place = negative ? earlier : count + 32 * slab + k - earlier;
    own_values[below] = negative ? -1 : 1;
    if (place < n && part == 0 && lane % 4 == 0) values[matrix * n + place] = own_values[below];
    rows[below] = reinterpret_cast<float4*>(vectors) + (matrix * 32 * PANELS + place) * 8 * PANELS;
  }
  __syncthreads();  // for `parts`
  mbarrier_wait(shared.arrived + 1, (slab + 1) / 2 % 2);
  const uint2* const sketch_rows = reinterpret_cast<const uint2*>(shared.panels + 1);
  Sums of_sketch = {}, of_probes = {};
#pragma unroll
  for (int e = 0; e < 2 * OWN; ++e) {
    const int i = SPLIT * (e / 2) + part, half = e % 2;
    if (PANELS % SPLIT && i >= PANELS) break;
    const auto &first = y[e / 2][2 * half], &second = y[e / 2][2 * half + 1];
#pragma unroll
    for (int k = 0; k < 4; k += 2)
      __stcs(rows[k / 2] + 8 * i + 4 * half + lane % 4,
             make_float4(first[k], first[k + 1], second[k], second[k + 1]));
    const uint32_t q[4] = {pack_half2(first[0], first[1]), pack_half2(first[2], first[3]),
                           pack_half2(second[0], second[1]), pack_half2(second[2], second[3])};
    ProbeRows sketch;
#pragma unroll
    for (int j = 0; j < PROBE_TILES; ++j)
      sketch.tiles[j] =
          sketch_rows[(8 * j + lane / 4) * 2 * (4 * PANELS + GAP) + 8 * i + 4 * half + lane % 4];
    multiply_add(of_sketch, q, sketch);
    multiply_add(of_probes, q, probe_rows(2 * i + half, seed));
  }
  const float allowed = limit * warp_max(norm), scale = approx_rcp(allowed);
#pragma unroll
  for (int e = 0; e < 16; ++e) {
    float& x = of_sketch[e / 4][e % 4];
    x = (x - own_values[e / 2 % 2] * of_probes[e / 4][e % 4]) * scale;
    if (32 * slab + top + e / 2 % 2 * 8 >= n) x = 0.f;
  }
  add_parts(of_sketch, shared, group, part);
  if (part) return;
#pragma unroll
  for (int below = 0; below < 2; ++below)
    residuals[matrix * PANELS + slab].chunk(64 * group + 32 * below + lane) =
        rounded_chunk(of_sketch, below);
}
