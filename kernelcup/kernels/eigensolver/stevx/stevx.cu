// The eigenpairs of a matrix of order up to 192 from its tridiagonal form, in one launch. LAPACK:
// stevx and ormtr. A CTA takes a slice of up to 62 eigenvalues, and needs nothing from the others.
//
// Vectors that are found one by one are orthogonal only as far as their residuals are small beside
// their gaps. So a pseudorandom perturbation of the diagonal, far under the gates of "fast", first
// pulls repeated eigenvalues apart, and fp64 then resolves those gaps. Each vector's residual is
// held against its gap. If one fails, the matrix's last CTA does every slice again, perturbed
// otherwise.
//
// Four warps find the eigenvalues and the vectors, while four more prepare the reflectors.
#include "coherent.cuh"
#include "hints.cuh"
#include "larfb.cuh"
#include "stebz.cuh"
#include "twist.cuh"

#ifndef EVEN
#define EVEN 1  // whether n is
#endif
#ifndef ROUNDING_ULPS
#define ROUNDING_ULPS 2  // A test raises it, to make attempts fail.
#endif

constexpr int THREADS = WORKERS + (WITH_VECTORS ? 32 * Panels::BUILDERS : 0);
constexpr int MAX_ATTEMPTS = 32;  // One fails once in 30 times if all eigenvalues are equal.
constexpr uint32_t FAILURE = 256;
// A vector may be this far from exact, times √n: then its errors use a quarter of the gate.
constexpr float LARGEST_ANGLE = 25 * 0x1p-23f;
constexpr float ROUNDING = ROUNDING_ULPS * 0x1p-52f;  // of the recurrences, as a residual

struct SharedStorage {
  Tridiagonal t;
  Multisection multisection;
#if WITH_VECTORS
  Solutions solutions;
  Panels panels;
  uint32_t failed, finished;
#endif
};
#ifdef SHARED_BYTES
static_assert(sizeof(SharedStorage) <= SHARED_BYTES, "the launcher gives too little shared memory");
#endif

#if WITH_VECTORS
// A warp finds the vectors of its 16 slots, and writes them back-transformed.
DEVICE void find_vectors(SharedStorage& s, const Slice& slice, double eigenvalue, float gap,
                         bool is_first, float* vectors) {
  s.solutions.solve(s.t, eigenvalue);
  const int g = threadIdx.x % 32 / 4, top = threadIdx.x / 32 * 16, n = slice.n;
  float z[2 * BLOCKS][4], violations[2];
  const float squares[] = {s.solutions.join<0>(top + g, z, violations[0]),
                           s.solutions.join<1>(top + g + 8, z, violations[1])};
  if (is_first) barrier_sync(PANELS_READY, THREADS);
  s.panels.apply(z);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int slot = top + g + 8 * half;
    const float inverse_length = approx_rsqrt(squares[half]);
    const float allowed =
        LARGEST_ANGLE * approx_sqrt(n) * __shfl_sync(FULL_WARP, gap, slot % 16 * 2);
    if (!slice.owns(slot)) continue;
    if (!(fmaf(violations[half], inverse_length, ROUNDING) <= allowed)) s.failed = FAILURE;
    const int first = threadIdx.x % 4 * 2;
    float* const vector = vectors + slice.index(slot) * n + first;
#pragma unroll
    for (int k = 0; k < ORDER; k += 8) {
      const float x = z[k / 8][2 * half] * inverse_length,
                  y = z[k / 8][2 * half + 1] * inverse_length;
      if (k >= ORDER - 16 && first + k >= n) continue;
      if (EVEN) *reinterpret_cast<float2*>(vector + k) = make_float2(x, y);
      if (!EVEN) vector[k] = x;
      if (!EVEN && (k < ORDER - 16 || first + k + 1 < n)) vector[k + 1] = y;
    }
  }
}
#endif

// The grid is (batch, slices). The first six arguments are as sytd2_mma.cu leaves them.
//   values    out      [batch, n], ascending; NaN for a matrix that is not finite
//   vectors   out      [batch, n, n], an eigenvector to a row; unused without WITH_VECTORS
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    stevx(const float* reflectors, const float* taus, const float* diagonal,
          const float* offdiagonal, const float* scales, uint32_t* counters, float* values,
          float* vectors, int n) {
  DYNAMIC_SHARED(shared);
  SharedStorage& s = *reinterpret_cast<SharedStorage*>(shared);
  const int64_t matrix = blockIdx.x, first = matrix * n;
  const int slices = gridDim.y;
  values += matrix * n, vectors += matrix * n * n;
  wait_for_previous_kernel();
#if WITH_VECTORS
  if (const int builder = warp_index() - WORKERS / 32; builder >= 0) {
    for (int panel = builder; panel < BLOCKS; panel += Panels::BUILDERS)
      s.panels.build(panel, builder, reflectors + first * n, taus + first, n);
    return barrier_arrive(PANELS_READY, THREADS);
  }
  s.failed = 0;
#endif

  const Given given(diagonal + first, offdiagonal + first, n);
  const double unit = given.largest > 0 ? 1 / (double(given.inverse()) * scales[matrix]) : 0;
  // Pass 0 is this CTA's own slice. Each later attempt has a pass for every slice.
#pragma unroll 1
  for (int pass = 0; given.largest < INFINITY && pass <= MAX_ATTEMPTS * slices; ++pass) {
    const Slice slice(pass ? pass % slices : blockIdx.y, slices, n);
    s.t.fill(given, (pass + slices - 1) / slices);
    float gap;
    const double eigenvalue = s.multisection.run(s.t, slice, given.bound, pass > slices, gap);
    if (slice.owns(threadIdx.x / 2)) values[slice.index(threadIdx.x / 2)] = eigenvalue * unit;
#if WITH_VECTORS
    find_vectors(s, slice, eigenvalue, gap, pass == 0, vectors);
    sync_workers();
    if (pass % slices) continue;
    if (threadIdx.x == 0) {
      s.finished = s.failed + slices;
      if (pass == 0) {
        fence_gpu();
        s.finished = atomicAdd(counters + matrix, s.failed + 1) + s.failed + 1;
        if (s.finished >= FAILURE) fence_gpu();
      }
      s.failed = 0;
    }
    sync_workers();
    if (s.finished < FAILURE || s.finished % FAILURE < slices) return;
#else
    return;
#endif
  }
  for (int i = threadIdx.x; i < n; i += WORKERS) values[i] = NAN;
}
