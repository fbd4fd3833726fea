// The signed Cholesky factorisation A + S = C·S·Cᵀ, and the panels of its reflectors C + √2·I.
// LAPACK: potrf with signs, left-looking, and larft.
//
// A CTA takes a matrix, panel by panel. While one warp factorises the diagonal tile, a second forms
// T for the panel before, and the others subtract the earlier panels from the tiles below. Those
// then multiply by the diagonal tile's inverse.
#include "approximate.cuh"
#include "async.cuh"
#include "tile.cuh"

constexpr int WARPS = 8, THREADS = 32 * WARPS, WORKERS = WARPS - 2;
constexpr int INVERSE_BARRIER = 1, INVERSE_THREADS = 32 * (1 + WORKERS);
constexpr float SQRT_TWO = 1.41421356f;

struct SharedStorage {
  Tile beside[PANELS];  // C, left of the diagonal tile
  Tile inverse[2];      // its C⁻ᵀS in two halves, with a swizzle of its own
  float diagonal[32][36], gram[32][36], columns[2][32];
  uint4 flips[PANELS][4];  // for each column, the sign bit of −S
};

#ifdef SHARED_BYTES
static_assert(sizeof(SharedStorage) <= SHARED_BYTES, "the launcher gives too little");
#endif

// Tile (i, p) of the symmetric matrix, padded with the identity.
DEVICE void load_tile(Sums (&sums)[2], const float* a, int n, int i, int p) {
  const int top = 32 * i + threadIdx.x % 32 / 4, left = 32 * p + threadIdx.x % 4 * 2;
  const bool aligned = n % 2 == 0 && reinterpret_cast<uint64_t>(a) % 8 == 0;
  if (aligned && i > p && 32 * i + 32 <= n) {
#pragma unroll
    for (int e = 0; e < 16; ++e) {
      const float* const at = a + (top + e / 4 * 8) * n + left + e % 4 * 8;
      const float2 pair = __ldcs(reinterpret_cast<const float2*>(at));
      float* const target = sums[e / 8][e % 4] + e / 4 % 2 * 2;
      target[0] = pair.x, target[1] = pair.y;
    }
    return;
  }
#pragma unroll
  for (int e = 0; e < 32; ++e) {
    const int row = top + e / 16 * 16 + e / 2 % 2 * 8, column = left + e / 4 % 4 * 8 + e % 2;
    const int high = max(row, column), low = min(row, column);
    sums[e / 16][e / 4 % 4][e % 4] = high < n ? a[high * n + low] : high == low;
  }
}

// sums −= left·S·besideᵀ, where `left` is the lane's chunks of a tile. The order of the terms is
// free.
DEVICE void subtract_product(Sums (&sums)[2], const uint4 (&left)[4], const SharedStorage& shared,
                             int k) {
  const uint4 flips = shared.flips[k][threadIdx.x % 4];
  Right operand;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const uint4 x = shared.beside[k].chunk(32 * j + threadIdx.x % 32);
    operand[j][0] = x.x ^ flips.x, operand[j][1] = x.y ^ flips.y;
    operand[j][2] = x.z ^ flips.z, operand[j][3] = x.w ^ flips.w;
  }
#pragma unroll
  for (int m = 0; m < 2; ++m) {
    const uint4 u = left[2 * m], l = left[2 * m + 1];
    const uint32_t rows[2][4] = {{u.x, l.x, u.y, l.y}, {u.z, l.z, u.w, l.w}};
    multiply_add(sums[m], rows, operand);
  }
}

// Lane i keeps row i of the tile until step i, and from then on puts row i of the identity through
// the same elimination. So it ends with C left of the diagonal, and C⁻ᵀS from there on. Returns the
// diagonal entry of C + √2·I, negated where S is −1.
DEVICE float eliminate(float (&row)[32], float (&columns)[2][32]) {
  const int lane = threadIdx.x % 32;
  float head = 0.f;
#pragma unroll
  for (int k = 0; k < 32; ++k) {
    float* const column = columns[k % 2];
    column[lane] = row[k];
    __syncwarp();
    const float sign = column[k] < 0 ? -1 : 1, pivot = 1 + fabsf(column[k]);
    const float inverse_root = approx_rsqrt(pivot);
    row[k] = sign * (lane == k ? 1 : row[k]) * inverse_root;
    // By symmetry lane k holds the column itself, which the 1 takes out.
    const float factor = -fmaf(row[k], inverse_root, lane == k);
#pragma unroll
    for (int j = k + 1; j < 32; ++j) row[j] = fmaf(factor, column[j], row[j]);
    if (lane == k) head = sign * fmaf(pivot, inverse_root, SQRT_TWO);
  }
  return head;
}

DEVICE void factor_diagonal(SharedStorage& shared, Sums (&sums)[2], Panel& panel, int p,
                            uint32_t& negatives) {
  const int lane = threadIdx.x % 32;
#pragma unroll 2
  for (int k = 0; k < p; ++k) {
    uint4 left[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) left[j] = shared.beside[k].chunk(32 * j + lane);
    subtract_product(sums, left, shared, k);
  }
#pragma unroll
  for (int e = 0; e < 32; ++e)
    shared.diagonal[e / 16 * 16 + e / 2 % 2 * 8 + lane / 4][e / 4 % 4 * 8 + lane % 4 * 2 + e % 2] =
        sums[e / 16][e / 4 % 4][e % 4];
  __syncwarp();
  float row[32];
#pragma unroll
  for (int k = 0; k < 32; ++k) row[k] = shared.diagonal[lane][k];
  const float head = eliminate(row, shared.columns);

  // The columns are shuffled, so that a lane's eight sums of a product with it are neighbours.
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    Words<uint4> high, low;
#pragma unroll
    for (int t = 0; t < 4; ++t) {
      const int k = 8 * t + 2 * j;
      split(k >= lane ? row[k] : 0, k + 1 >= lane ? row[k + 1] : 0, high.word[t], low.word[t]);
    }
    const int at = 4 * lane + (j ^ lane / 2 % 4);
    shared.inverse[0].chunks[at] = high.value, shared.inverse[1].chunks[at] = low.value;
  }
  barrier_arrive(INVERSE_BARRIER, INVERSE_THREADS);

  const auto reflector = [&](int k) { return k < lane ? row[k] : k == lane ? fabsf(head) : 0; };
  const auto pair = [&](int k) { return pack_half2(reflector(k), reflector(k + 1)); };
#pragma unroll
  for (int k = 0; k < 32; k += 8)
    panel.slots[2 + p].chunk(4 * lane + k / 8) =
        make_uint4(pair(k), pair(k + 2), pair(k + 4), pair(k + 6));
  reinterpret_cast<uint16_t*>(shared.flips[p])[lane] = head < 0 ? 0 : 0x8000;
  const uint32_t mask = __ballot_sync(FULL_WARP, head < 0);
  if (lane == 0) negatives = mask;
}

// COUNT panels from k on, with all their loads in flight at once.
template <int COUNT>
DEVICE void subtract_panels(Sums (&sums)[2], const SharedStorage& shared, const Panel* panels,
                            int i, int k) {
  uint4 left[COUNT][4];
#pragma unroll
  for (int e = 0; e < 4 * COUNT; ++e)
    left[e / 4][e % 4] = panels[k + e / 4].slots[2 + i].chunk(e % 4 * 32 + threadIdx.x % 32);
#pragma unroll
  for (int d = 0; d < COUNT; ++d) subtract_product(sums, left[d], shared, k + d);
}

DEVICE void subtract_earlier_panels(Sums (&sums)[2], const SharedStorage& shared,
                                    const Panel* panels, int i, int p) {
  int k = 0;
#pragma unroll 1
  for (; k + 3 <= p; k += 3) subtract_panels<3>(sums, shared, panels, i, k);
  if (p - k == 2) subtract_panels<2>(sums, shared, panels, i, k);
  if (p - k == 1) subtract_panels<1>(sums, shared, panels, i, k);
}

DEVICE void solve_tile(Tile& out, const Sums (&sums)[2], const Tile (&inverse)[2]) {
  const int lane = threadIdx.x % 32;
  Right high, low;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const int at = 4 * lane + (j ^ lane / 2 % 4);
    ldmatrix_trans(high[j], inverse[0].chunks + at), ldmatrix_trans(low[j], inverse[1].chunks + at);
  }
#pragma unroll
  for (int m = 0; m < 2; ++m) {
    const Halves left = split(sums[m]);
    Sums product = {};
    multiply_add(product, left.low, high), multiply_add(product, left.high, low);
    multiply_add(product, left.high, high);
#pragma unroll
    for (int below = 0; below < 2; ++below)
      out.chunk(64 * m + 32 * below + lane) = rounded_chunk(product, below);
  }
}

// T⁻¹ is the upper triangle of VᵀV, with its diagonal halved. A lane solves for one row.
DEVICE void form_t(Panel& panel, int p, float (&products)[32][36]) {
  const int lane = threadIdx.x % 32;
  gram(products, panel.slots + 2 + p, PANELS - p);
  float row[32];
#pragma unroll
  for (int k = 0; k < 32; ++k) row[k] = k == lane ? -1 : 0;
#pragma unroll
  for (int k = 0; k < 32; ++k) {
    row[k] *= 2 * approx_rcp(products[k][k]);
#pragma unroll
    for (int j = k + 1; j < 32; ++j) row[j] = fmaf(-row[k], products[k][j], row[j]);
  }
  // expand.cu reads row 4t + 2j + e of each 16 as row 8j + 2t + e.
  const int place = lane / 16 * 16 + lane / 2 % 4 * 4 + lane / 8 % 2 * 2 + lane % 2;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    Words<uint4> high, low;
#pragma unroll
    for (int t = 0; t < 4; ++t)
      split(row[8 * j + 2 * t], row[8 * j + 2 * t + 1], high.word[t], low.word[t]);
    panel.slots[p].chunk(4 * place + j) = high.value;
    panel.slots[p + 1].chunk(4 * place + j) = low.value;
  }
}

//   a          in   [batch, n, n], of which the lower triangle is read
//   panels     out  [batch, PANELS]
//   negatives  out  [batch, PANELS]: a bit for each column whose sign is −1
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    factor(const float* __restrict__ a, Panel* panels, uint32_t* negatives, int n) {
  DYNAMIC_SHARED(memory);
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(memory);
  const int64_t matrix = blockIdx.x;
  const int warp = __shfl_sync(FULL_WARP, threadIdx.x / 32, 0);
  a += matrix * n * n, panels += matrix * PANELS, negatives += matrix * PANELS;
#pragma unroll 1
  for (int p = 0; p <= PANELS; ++p) {
#pragma unroll 1
    for (int k = threadIdx.x / 128; k < p % PANELS; k += THREADS / 128)
      cp_async16(shared.beside[k].chunks + threadIdx.x % 128,
                 panels[k].slots[2 + p].chunks + threadIdx.x % 128);
    cp_async_commit();
    int i = p + warp;
    Sums sums[2];
    if (warp <= WORKERS && i < PANELS) load_tile(sums, a, n, i, p);
    cp_async_wait();
    __syncthreads();
    if (warp > WORKERS) {
      if (p) form_t(panels[p - 1], p - 1, shared.gram);
    } else if (p == PANELS) {
      return;
    } else if (warp == 0) {
      factor_diagonal(shared, sums, panels[p], p, negatives[p]);
    } else if (i >= PANELS) {
      barrier_arrive(INVERSE_BARRIER, INVERSE_THREADS);
    } else {
#pragma unroll 1
      while (true) {
        subtract_earlier_panels(sums, shared, panels, i, p);
        if (i == p + warp) barrier_sync(INVERSE_BARRIER, INVERSE_THREADS);
        solve_tile(panels[p].slots[2 + i], sums, shared.inverse);
        if ((i += WORKERS) >= PANELS) break;
        load_tile(sums, a, n, i, p);
      }
    }
    if (p < PANELS) __syncthreads();
  }
}
