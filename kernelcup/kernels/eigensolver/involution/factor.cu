// The signed Cholesky factorisation A + S = C·S·Cᵀ, and the panels of its reflectors C + √2·I.
// LAPACK: potrf with signs, left-looking, and larft.
//
// A CTA takes a matrix, panel by panel. While one warp factorises the diagonal tile, a second forms
// T for the panel before, and the others subtract the earlier panels from the tiles below. Those
// then multiply by the diagonal tile's inverse. The sequential parts are loops that shift a row
// through the registers: unrolled, the three jobs would not fit in the instruction cache.
#include "approximate.cuh"
#include "async.cuh"
#include "tile.cuh"

constexpr int WARPS = 8, THREADS = 32 * WARPS, WORKERS = WARPS - 2;
constexpr int PANEL_BARRIER = 1, INVERSE_BARRIER = 2, INVERSE_THREADS = 32 * (1 + WORKERS);
constexpr float SQRT_TWO = 1.41421356f;

struct SharedStorage {
  Tile beside[PANELS];  // C, left of the diagonal tile
  Tile inverse[2];      // its C⁻ᵀS in two halves, with a swizzle of its own
  alignas(16) Gram gram;
  float diagonal[32][36], columns[2][32];
  uint4 flips[PANELS][4];  // for each column, the sign bit of −S
};

#ifdef SHARED_BYTES
static_assert(sizeof(SharedStorage) <= SHARED_BYTES, "the launcher gives too little");
#endif

// Tile (i, p), padded with zeros. What lies above the diagonal is undefined.
DEVICE void load_tile(Sums (&sums)[2], const float* a, int n, int i, int p) {
  const int top = 32 * i + threadIdx.x % 32 / 4, left = 32 * p + threadIdx.x % 4 * 2;
  const auto is_read = [&](int row, int column) { return column <= (row < n ? row : -1); };
  if (n % 2 == 0 && reinterpret_cast<uint64_t>(a) % 8 == 0) {
#pragma unroll
    for (int e = 0; e < 16; ++e) {
      const int row = top + e / 4 * 8;
      const float2* const at = reinterpret_cast<const float2*>(a + row * n + left) + e % 4 * 4;
      const float2 pair = is_read(row, left + e % 4 * 8) ? __ldcs(at) : make_float2(0, 0);
      float* const target = sums[e / 8][e % 4] + e / 4 % 2 * 2;
      target[0] = pair.x, target[1] = pair.y;
    }
    return;
  }
#pragma unroll
  for (int e = 0; e < 32; ++e) {
    const int row = top + e / 16 * 16 + e / 2 % 2 * 8, offset = e / 4 % 4 * 8 + e % 2;
    sums[e / 16][e / 4 % 4][e % 4] = is_read(row, left + offset) ? (a + row * n + left)[offset] : 0;
  }
}

// All warps start a panel with this.
DEVICE void fetch_beside(SharedStorage& shared, const Panel* panels, int p) {
  barrier_sync(PANEL_BARRIER, THREADS);
#pragma unroll 1
  for (int k = threadIdx.x / 128; k < p; k += THREADS / 128)
    cp_async16(shared.beside[k].chunks + threadIdx.x % 128,
               panels[k].slots[2 + p].chunks + threadIdx.x % 128);
  cp_async_commit();
  cp_async_wait();
  barrier_sync(PANEL_BARRIER, THREADS);
}

DEVICE void read_line(float (&line)[32], const float* shared) {
#pragma unroll
  for (int j = 0; j < 32; j += 4) {
    const float4 x = *reinterpret_cast<const float4*>(shared + j);
    line[j] = x.x, line[j + 1] = x.y, line[j + 2] = x.z, line[j + 3] = x.w;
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

// Splits the eight values from entry(first) on, which come in pairs that are `stride` apart.
template <typename Entry>
DEVICE void split_chunk(uint4& high, uint4& low, Entry entry, int first, int stride) {
  Words<uint4> highs, lows;
#pragma unroll
  for (int t = 0, k = first; t < 4; ++t, k += stride)
    split_pair(entry(k), entry(k + 1), highs.word[t], lows.word[t]);
  high = highs.value, low = lows.value;
}

// Lane i keeps row i of the tile until step i, and from then on puts row i of the identity through
// the same elimination. So column i of `diagonal` ends with row i of C left of the diagonal, and of
// C⁻ᵀS from there on. Returns the diagonal entry of C + √2·I, negated where S is −1.
DEVICE float eliminate(SharedStorage& shared) {
  const int lane = threadIdx.x % 32;
  float row[32], column[32], head = 0.f;
  read_line(row, shared.diagonal[lane]);
#pragma unroll
  for (int k = 1; k < 32; ++k)
    if (k > lane) row[k] = shared.diagonal[k][lane];
  shared.columns[0][lane] = row[0];
#pragma unroll 1
  for (int k = 0; k < 32; ++k) {
    __syncwarp();
    read_line(column, shared.columns[k % 2]);
    const float sign = column[0] < 0 ? -1 : 1, pivot = 1 + fabsf(column[0]);
    const float inverse_root = approx_rsqrt(pivot);
    const float scaled = sign * (lane == k ? 1 : row[0]) * inverse_root;
    // By symmetry lane k holds the column itself, which the 1 takes out.
    const float factor = -fmaf(scaled, inverse_root, lane == k);
    shared.columns[~k & 1][lane - k - 1 & 31] = row[0] = fmaf(factor, column[1], row[1]);
#pragma unroll
    for (int j = 2; j < 32; ++j) row[j - 1] = fmaf(factor, column[j], row[j]);
    shared.diagonal[k][lane] = scaled;
    if (lane == k) head = sign * fmaf(pivot, inverse_root, SQRT_TWO);
  }
  return head;
}

DEVICE void factor_diagonal(SharedStorage& shared, Sums (&sums)[2], Panel& panel, int p,
                            uint32_t& negatives) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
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
  const float head = eliminate(shared);

  // The columns are shuffled, so that a lane's eight sums of a product with it are neighbours.
  const auto inverse = [&](int k) { return k >= lane ? shared.diagonal[k][lane] : 0; };
#pragma unroll 1
  for (int j = 0; j < 4; ++j) {
    const int at = 4 * lane + (j ^ lane / 2 % 4);
    split_chunk(shared.inverse[0].chunks[at], shared.inverse[1].chunks[at], inverse, 2 * j, 8);
  }
  barrier_arrive(INVERSE_BARRIER, INVERSE_THREADS);

  shared.diagonal[lane][lane] = fabsf(head);
  const auto reflector = [&](int k) { return k <= lane ? shared.diagonal[k][lane] : 0; };
  const auto pair = [&](int k) { return pack_half2(reflector(k), reflector(k + 1)); };
#pragma unroll 1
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
DEVICE void form_t(Panel& panel, int p, Gram& products) {
  const int lane = threadIdx.x % 32;
  gram(products, panel.slots + 2 + p, PANELS - p);
  float row[32] = {}, line[32];
#pragma unroll 1
  for (int k = 0; k < 32; ++k) {
    read_line(line, products + 36 * k);
    const float entry = 2 * approx_rcp(line[0]) * (row[0] - (k == lane));
#pragma unroll
    for (int j = 1; j < 32; ++j) row[j - 1] = fmaf(-entry, line[j], row[j]);
    __syncwarp();
    products[36 * k + lane] = entry;
  }
  // expand.cu reads row 4t + 2j + e of each 16 as row 8j + 2t + e.
  const int place = lane / 16 * 16 + lane / 2 % 4 * 4 + lane / 8 % 2 * 2 + lane % 2;
  const auto entry = [&](int k) { return products[36 * k + lane]; };
#pragma unroll 1
  for (int j = 0; j < 4; ++j)
    split_chunk(panel.slots[p].chunk(4 * place + j), panel.slots[p + 1].chunk(4 * place + j), entry,
                8 * j, 2);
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
  let_next_kernel_start();
  Sums sums[2];
  if (warp == 0) {
#pragma unroll 1
    for (int p = 0; p < PANELS; ++p) {
      load_tile(sums, a, n, p, p);
      fetch_beside(shared, panels, p);
      factor_diagonal(shared, sums, panels[p], p, negatives[p]);
    }
  } else if (warp <= WORKERS) {
#pragma unroll 1
    for (int p = 0; p < PANELS; ++p) {
      int i = p + warp;
#pragma unroll 1
      do {
        const bool is_first = i == p + warp;
        load_tile(sums, a, n, i, p);
        if (is_first) fetch_beside(shared, panels, p);
        if (i < PANELS) subtract_earlier_panels(sums, shared, panels, i, p);
        if (is_first) barrier_sync(INVERSE_BARRIER, INVERSE_THREADS);
        if (i < PANELS) solve_tile(panels[p].slots[2 + i], sums, shared.inverse);
      } while ((i += WORKERS) < PANELS);
    }
  } else {
#pragma unroll 1
    for (int p = 0; p <= PANELS; ++p) {
      fetch_beside(shared, panels, p % PANELS);
      if (p) form_t(panels[p - 1], p - 1, shared.gram);
    }
    return;
  }
  fetch_beside(shared, panels, 0);
}
