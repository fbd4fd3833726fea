// The whole eigenproblem for n ≤ N (16, 32 or 64) in one launch, in fp32. LAPACK: syevx, with
// Jacobi's method to fall back on. A CTA of 4N threads takes a matrix, and only the input and the
// answer touch global memory.
//
// A small batch leaves most of the chip idle, so the time is the length of the dependent chain.
// Jacobi's method has about 6n links in it, and a direct method about n. So the direct one goes
// first: Householder reduction (sytd2), multisection (stebz), twisted factorisations (lar1v), and
// Newton–Schulz steps for the orthogonality that close eigenvalues cost. It measures its own
// residuals and orthogonality. A matrix whose eigenvalues are too close for it goes on by Jacobi's
// method, which has no hard cases. That is quicker alone for the smallest n, and for a matrix that
// is all but diagonal.
#include "basis.cuh"
#include "fragment.cuh"
#include "hints.cuh"
#include "jacobi.cuh"
#include "sytd2.cuh"
#include "tile.cuh"
#include "twisted.cuh"
#include "warp.cuh"

#ifndef FULL
#define FULL 0  // 1 promises n = N, which removes the tests for padding
#endif
#ifndef WITH_VECTORS
#define WITH_VECTORS 1  // 0 finds the eigenvalues alone
#endif

// A Newton–Schulz step turns an error E = QᵀQ − I into ¾E². These bound half a row's 1-norm.
constexpr float LAST_STEP_ERROR = 1.5e-3f, HOPELESS_ERROR = 0.4f;
constexpr int MAX_STEPS = 5;
constexpr int LEAST_DIRECT_ORDER = 5;
constexpr float NEARLY_DIAGONAL = 1e-6f;  // of the largest entry

// The symmetric matrix as this thread read it, and the power of two that scales its largest entry
// into [32, 64): there, eight steps of a Sturm sequence can neither overflow nor soon underflow.
struct Input {
  static constexpr int COUNT = N * N / THREADS;
  float entry[COUNT];
  float scale, inverse_scale;
  bool nearly_diagonal;

  static DEVICE int row(int part) { return part * 4 + threadIdx.x / N % 4; }
  static DEVICE int column() { return threadIdx.x % N; }

  // Puts it in tiles[0], not yet scaled, and zeros in tiles[1]. False where it holds NaN or Inf.
  // Places above the diagonal repeat the diagonal, since loads under conditions don't overlap.
  DEVICE bool read(const float* a, int n, Tile* tiles) {
    __shared__ uint2 warp_largest[THREADS / 32];
#pragma unroll
    for (int part = 0; part < COUNT; ++part) {
      const uint32_t i = min(row(part), n - 1);
      entry[part] = a[i * n + min(uint32_t(column()), i)];
    }
#pragma unroll
    for (int part = 0; part < COUNT; ++part) tiles[1][row(part)][column()] = 0;
    uint32_t bits = 0, off_bits = 0;
#pragma unroll
    for (int part = 0; part < COUNT; ++part) {
      const int i = row(part), j = min(column(), i);
      tiles[0][i][j] = tiles[0][j][i] = entry[part] = i < n ? entry[part] : 0;
      const uint32_t own = __float_as_uint(entry[part]) & 0x7fffffff;
      bits = max(bits, own), off_bits = max(off_bits, j < i ? own : 0);
    }
    const uint2 of_warp =
        make_uint2(__reduce_max_sync(FULL_WARP, bits), __reduce_max_sync(FULL_WARP, off_bits));
    if (threadIdx.x % 32 == 0) warp_largest[threadIdx.x / 32] = of_warp;
    __syncthreads();
    bits = off_bits = 0;
#pragma unroll
    for (const uint2 other : warp_largest)
      bits = max(bits, other.x), off_bits = max(off_bits, other.y);
    nearly_diagonal = __uint_as_float(off_bits) <= NEARLY_DIAGONAL * __uint_as_float(bits);
    const uint32_t exponent = max(bits >> 23, 6u);
    scale = __uint_as_float((259 - exponent) << 23);
    inverse_scale = __uint_as_float((exponent - 5) << 23);
    return bits < 0x7f800000;
  }

  // Puts the scaled matrix in tiles[0], and the identity in tiles[1].
  DEVICE void stage(Tile* tiles) const {
#pragma unroll
    for (int part = 0; part < COUNT; ++part) {
      const int i = row(part), j = column();
      if (j <= i) tiles[0][i][j] = tiles[0][j][i] = entry[part] * scale;
      tiles[1][i][j] = i == j;
    }
    __syncthreads();
  }
};

// Whether the answer was good enough to write.
DEVICE bool solve_directly(const Input& input, Tile* tiles, int n, float slack, Tridiagonal& t,
                           int team, float* values, float* vectors) {
  if (team == 0)
    reduce<true>(tiles[0], input.scale, n, t, tiles[3]);
  else if (team == 1)
    form_basis(tiles[3], t, n, WITH_VECTORS, tiles[1]);
  __syncthreads();

  const int index = threadIdx.x / 4 % N;
  const float bound = gershgorin_bound(t);
  if (WITH_VECTORS && shows_a_double_eigenvalue(t, n, bound * slack)) return false;
  BothEnds& ends = reinterpret_cast<BothEnds*>(tiles[2])[threadIdx.x / 32];
  if (WITH_VECTORS) ends.fill(t, n, bound);
  const int rounds = SECTION_ROUNDS - ((__float_as_int(slack) >> 23) - 127);  // log₂ of the slack
  const float eigenvalue = find_eigenvalue(t, n, bound, rounds);
  if (threadIdx.x % 4 == 0 && index < n) values[index] = eigenvalue * input.inverse_scale;
  if (!WITH_VECTORS) return true;
  find_eigenvector(ends, n, bound * slack, eigenvalue, tiles[0]);
  __syncthreads();

  Fragment q, error;  // q has the vectors in rows.
  q.multiply<true>(tiles[0], tiles[1]);
#pragma unroll 1
  for (int step = 0; step < MAX_STEPS; ++step) {
    q.store(tiles[2]);
    __syncthreads();
    error.multiply<true>(tiles[2], tiles[2]);
    float norms[2] = {};
    error.each([&](int i, int j, int b, int c) {
      norms[c / 2] += fabsf(error.value[b][c] -= i == j && i < n);
    });
    error.store(tiles[3]);
    __syncthreads();
    error.multiply<false>(tiles[3], tiles[2]);
    // They are written before it is known whether this step is the last, which is quicker.
    q.each([&](int i, int j, int b, int c) {
      float* const own = &q.value[b][c];
      *own = fmaf(-0.5f, error.value[b][c], *own);
      if (!FULL && i < n && j < n) vectors[i * n + j] = *own;
      if (FULL && c % 2)
        *reinterpret_cast<float2*>(vectors + i * n + j - 1) = make_float2(own[-1], *own);
    });
    const float upper = warp_sum<4>(norms[0]), lower = warp_sum<4>(norms[1]);
    const float allowed = LAST_STEP_ERROR * approx_sqrt(slack);
    if (!__syncthreads_or(!(upper < allowed && lower < allowed))) return true;
    if (__syncthreads_or(!(upper < HOPELESS_ERROR && lower < HOPELESS_ERROR))) break;
  }
  return false;
}

// Puts T in tiles[0], to go on from where the direct method left H in tiles[1]. Neighbours take
// the places that meet first, so a T that has fallen apart needs few rounds.
DEVICE void stage_tridiagonal(const Tridiagonal& t, Tile* tiles, int n, float slack) {
  const int pairs = (n + 1) / 2, j = Input::column();
  auto place = [&](int i) { return i < 2 * pairs ? i / 2 + i % 2 * pairs : i; };
  // Two such entries in a column make under one unit of residual.
  const float negligible = 0.5f * approx_sqrt(n) * EPSILON * slack * gershgorin_bound(t);
  float h[Input::COUNT];
#pragma unroll
  for (int part = 0; part < Input::COUNT; ++part)
    h[part] = split_row(tiles[1], j).get(folded(Input::row(part)));
  __syncthreads();
#pragma unroll
  for (int part = 0; part < Input::COUNT; ++part) {
    const int i = Input::row(part);
    const float e = t.e[max(i, j)], beside = abs(i - j) == 1 && fabsf(e) > negligible ? e : 0;
    tiles[0][place(i)][place(j)] = i == j ? t.d[i] : beside;
    tiles[1][place(i)][j] = h[part];
  }
  __syncthreads();
}

// From a matrix in tiles[0], and its basis in the rows of tiles[1].
DEVICE void solve_by_jacobi(const Input& input, Tile* tiles, int n, float slack, float* values,
                            float* vectors) {
  __shared__ __align__(16) float keys[N];
  __shared__ int places[N];
  // n entries of this size make one unit of residual, n·2⁻²³·‖A‖, in the 1-norm.
  float norm = 0;
#pragma unroll
  for (int column = threadIdx.x % 32; column < N; column += 32) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) sum += fabsf(tiles[0][i][column]);
    norm = fmaxf(norm, sum);
  }
  diagonalise(tiles, n, EPSILON * slack * warp_max(norm));

  // The zero row that pads an odd n was never rotated: its vector alone has an entry at n.
  const int j = Input::column(), even = n + n % 2;
  const bool real = j < even && (n == even || tiles[1][j][n] == 0);
  const float key = real ? tiles[0][j][j] : INFINITY;
  if (threadIdx.x < N) keys[j] = key;
  __syncthreads();
  int rank = 0;
#pragma unroll
  for (int k = 0; k < N; ++k) rank += keys[k] < key || (keys[k] == key && k < j);
  if (threadIdx.x < N && real) values[rank] = key * input.inverse_scale, places[rank] = j;
  __syncthreads();
#pragma unroll
  for (int part = 0; WITH_VECTORS && part < Input::COUNT; ++part)
    if (const int i = Input::row(part); i < n && j < n) vectors[i * n + j] = tiles[1][places[i]][j];
}

// Dynamic shared memory holds four Tiles. A matrix that holds NaN or Inf gets NaN throughout.
//   a        in   [batch, n, n], of which the lower triangle is read
//   values   out  [batch, n], ascending
//   vectors  out  [batch, n, n], an eigenvector to a row; unused without WITH_VECTORS
//   slack    in   from 1 to 16: multiplies every tolerance
extern "C" __global__ void __launch_bounds__(THREADS)
    syev_block(const float* __restrict__ a, float* __restrict__ values, float* __restrict__ vectors,
               int n, float slack) {
  if (FULL) n = N;
  DYNAMIC_SHARED(shared);
  __shared__ Tridiagonal tridiagonal;
  Tile* const tiles = &pinned(*reinterpret_cast<Tile*>(shared));
  Tridiagonal& t = pinned(tridiagonal);
  const int64_t matrix = blockIdx.x;
  values += matrix * n, vectors += matrix * n * n;

  if (threadIdx.x < N) t.d[threadIdx.x] = 0;
  if (threadIdx.x <= N) t.e[threadIdx.x] = 0;
  const int team = uniform(threadIdx.x / TEAM);
  Input input;
  if (!input.read(a + matrix * n * n, n, tiles)) {
    for (int i = threadIdx.x; WITH_VECTORS && i < n * n; i += THREADS) vectors[i] = NAN;
    if (threadIdx.x < n) values[threadIdx.x] = NAN;
    return;
  }
  if (n >= LEAST_DIRECT_ORDER && !input.nearly_diagonal) {
    if (solve_directly(input, tiles, n, slack, t, team, values, vectors)) return;
    stage_tridiagonal(t, tiles, n, slack);
  } else {
    input.stage(tiles);
  }
  solve_by_jacobi(input, tiles, n, slack, values, vectors);
}
