// Scales each matrix and rounds its lower triangle into the fp16 blocks of packed.cuh. LAPACK:
// lansy and lascl.
//
// Bound by memory. A CTA takes one 64×64 block, and a warp one row of its tiles. The matrix is
// padded with zeros: at the end to `padded` rows, in whole tiles, and at the front to whole blocks.
// The scale needs the largest entry, which would take a pass of its own. So the first launch
// guesses it from the diagonal and measures it on the way, and a launch with RETRY repeats the work
// for the matrices whose guess was too small.
#include "packed.cuh"
#include "scale.cuh"
#include "warp.cuh"

#ifndef RETRY
#define RETRY 0
#endif

constexpr int HEADROOM_BITS = 3;  // of the guess, over the largest of 32 diagonal entries

DEVICE uint32_t magnitude_of(float x) { return __float_as_uint(x) & 0x7fffffffu; }

// The warp's row of tiles.
struct Strip {
  float2 pairs[4][4];
  bool is_mirrored;

  DEVICE Strip(const float* a, int n, int padded, int block) {
    const int2 from_end = block_from_end(block);
    const int top = padded - 64 * (from_end.x + 1), left = padded - 64 * (from_end.y + 1);
    const int lane = threadIdx.x % 32;
    const int row = top + threadIdx.x / 32 * 16 + lane / 4, column = left + 2 * (lane % 4);
    is_mirrored = left < top;
    const bool aligned = n % 2 == 0 && reinterpret_cast<uint64_t>(a) % 8 == 0;
    if (aligned && left >= 0 && is_mirrored && top + 64 <= n) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int at = (row + i % 2 * 8) * n + column + i / 2 * 8;
        pairs[i / 4][i % 4] = *reinterpret_cast<const float2*>(a + at);
      }
      return;
    }
    auto element = [&](int r, int c) {
      const int low = min(r, c), high = max(r, c);
      return low >= 0 && high < n ? a[high * n + low] : 0.f;
    };
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int r = row + i % 2 * 8, c = column + i / 2 * 8;
      pairs[i / 4][i % 4] = make_float2(element(r, c), element(r, c + 1));
    }
  }

  DEVICE uint32_t magnitude() const {
    uint32_t largest = 0;
#pragma unroll
    for (const auto& tile : pairs)
#pragma unroll
      for (const float2 pair : tile)
        largest = max(largest, max(magnitude_of(pair.x), magnitude_of(pair.y)));
    return warp_max(largest);
  }

  DEVICE void store(uint4* block, float scale, Norms& norms) const {
    block += threadIdx.x / 32 * 4 * 32 + threadIdx.x % 32;
    float square = 0.f;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      Tile tile;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float x = pairs[c][i].x * scale, y = pairs[c][i].y * scale;
        tile[i] = pack_half2(x, y), square += x * x + y * y;
      }
      block[c * 32] = as_uint4(tile);
    }
    square = warp_sum(square) * (is_mirrored ? 2 * SQUARE_SCALE : SQUARE_SCALE);
    if (threadIdx.x % 32 == 0) atomicAdd(&norms.squares[RETRY], __float2int_rn(square) + 1u);
  }
};

// The grid is batch × `ctas_per_matrix`; in the first launch, that is `blocks`.
//   a          in       [batch, n, n]
//   cancelled  in       null, or a flag that makes the kernel return at once
//   all_norms  in, out  [batch], zeroed before the first launch
//   packed     out      [batch, blocks] of 64×64 fp16
//   scales     out      [batch]: the power of two that each matrix was multiplied by
extern "C" __global__ void __launch_bounds__(128)
    pack(const float* __restrict__ a, const bool* cancelled, Norms* all_norms, uint4* packed,
         float* scales, int n, int padded, int blocks, int ctas_per_matrix) {
  if (cancelled && *cancelled) return;
  const int64_t matrix = blockIdx.x / ctas_per_matrix;
  const int first = blockIdx.x % ctas_per_matrix;
  const bool leads = first == 0 && threadIdx.x == 0;
  Norms& norms = all_norms[matrix];
  a += matrix * n * n, packed += matrix * blocks * BLOCK_UINT4S;
  if constexpr (RETRY) {
    if (norms.magnitude >> 23 <= norms.guess >> 23) return;
    const float scale = matrix_scale(norms.magnitude, n);
    if (leads) scales[matrix] = scale;
    for (int block = first; block < blocks; block += ctas_per_matrix)
      Strip(a, n, padded, block).store(packed + block * BLOCK_UINT4S, scale, norms);
  } else {
    const float sample = a[threadIdx.x % 32 * (n - 1) / 31 * (n + 1)];
    const Strip strip(a, n, padded, first);
    const uint32_t guess = min(warp_max(magnitude_of(sample)) + (HEADROOM_BITS << 23), 0x7f000000u);
    const float scale = matrix_scale(guess, n);
    if (leads) scales[matrix] = scale, norms.guess = guess;
    strip.store(packed + first * BLOCK_UINT4S, scale, norms);
    const uint32_t magnitude = strip.magnitude();
    if (threadIdx.x % 32 == 0 && magnitude > guess) atomicMax(&norms.magnitude, magnitude);
  }
}
