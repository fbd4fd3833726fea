// Warp-wide operations, each computed once for all lanes. Fragment layouts are those of the PTX
// manual, restated in the kernels' mma.cuh.
#include <immintrin.h>

#include <algorithm>

#include "state.h"

namespace emu {
namespace {

#define FOR_LANES(lane, mask) \
  for (unsigned rest = mask, lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

void need_whole_warp(unsigned mask) {
  if (mask != ~0u) fail("a matrix instruction needs all 32 lanes");
}

enum Format { F16, BF16, TF32 };

// in[0..3] is A, in[4..5] is B and in[6..9] the accumulators.
template <Format FORMAT>
void widen_operands(const Thread& lane, float (&wide)[16]) {
  const __m256i packed = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(lane.in));
  const __m128i halves[2] = {_mm256_castsi256_si128(packed), _mm256_extracti128_si256(packed, 1)};
  for (int i = 0; i < 2; ++i) {
    __m256 values = _mm256_cvtph_ps(halves[i]);
    if (FORMAT == BF16) values = __m256(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves[i]), 16));
    if (FORMAT == TF32) values = __m256(_mm256_and_si256(packed, _mm256_set1_epi32(~0x1fff)));
    _mm256_storeu_ps(wide + 8 * i, values);
  }
}

template <Format FORMAT, int K>
void multiply(const Thread* lanes, float (&product)[16][8]) {
  float a[16][K], b[K][8], wide[16];
  for (int lane = 0; lane < 32; ++lane) {
    const int g = lane / 4, t = lane % 4;
    constexpr int PER_REGISTER = FORMAT == TF32 ? 1 : 2;
    widen_operands<FORMAT>(lanes[lane], wide);
#pragma GCC unroll 2
    for (int part = 0; part < K / 4 / PER_REGISTER; ++part)
#pragma GCC unroll 2
      for (int e = 0; e < PER_REGISTER; ++e) {
        const int k = (4 * part + t) * PER_REGISTER + e;
        a[g][k] = wide[2 * part * PER_REGISTER + e];
        a[g + 8][k] = wide[(2 * part + 1) * PER_REGISTER + e];
        b[k][g] = wide[(4 + part) * PER_REGISTER + e];
      }
  }
  for (int row = 0; row < 16; ++row) {
    __m256 sum = _mm256_setzero_ps();
#pragma GCC unroll 16
    for (int k = 0; k < K; ++k)
      sum = _mm256_fmadd_ps(_mm256_set1_ps(a[row][k]), _mm256_loadu_ps(b[k]), sum);
    _mm256_storeu_ps(product[row], sum);
  }
}

__m128 fragment_of(const float (&product)[16][8], int lane) {
  const float *upper = &product[lane / 4][lane % 4 * 2], *lower = upper + 64;
  return _mm_setr_ps(upper[0], upper[1], lower[0], lower[1]);
}

// The last addition truncates, as on the card: that is what makes long chains drift.
template <Format FORMAT, int K>
void mma(Thread* lanes, unsigned mask) {
  need_whole_warp(mask);
  float product[16][8];
  multiply<FORMAT, K>(lanes, product);
  const __m256d fp32_bits = __m256d(_mm256_set1_epi64x(~((1ll << 29) - 1)));
  for (int lane = 0; lane < 32; ++lane) {
    const __m128 before = _mm_loadu_ps(reinterpret_cast<float*>(lanes[lane].in + 6));
    const __m256d sum = _mm256_cvtps_pd(before) + _mm256_cvtps_pd(fragment_of(product, lane));
    const __m128 after = _mm256_cvtpd_ps(_mm256_and_pd(sum, fp32_bits));
    memcpy(lanes[lane].out, &after, 16);
  }
}

// in[0..1] is the row's address, in[2] the number of matrices and in[3] whether to transpose.
uint16_t* row_of(const Thread* lanes, int matrix, int row) {
  uint16_t* address;
  memcpy(&address, lanes[8 * matrix + row].in, 8);
  return address;
}

}  // namespace

void mma_f16(Thread* lanes, unsigned mask) { mma<F16, 16>(lanes, mask); }
void mma_f16_k8(Thread* lanes, unsigned mask) { mma<F16, 8>(lanes, mask); }
void mma_bf16(Thread* lanes, unsigned mask) { mma<BF16, 16>(lanes, mask); }
void mma_tf32(Thread* lanes, unsigned mask) { mma<TF32, 8>(lanes, mask); }

void load_matrices(Thread* lanes, unsigned mask) {
  need_whole_warp(mask);
  const bool transposed = lanes[0].in[3];
  for (unsigned matrix = 0; matrix < lanes[0].in[2]; ++matrix) {
    uint16_t m[8][8];
    for (int row = 0; row < 8; ++row) {
      check_shared(row_of(lanes, matrix, row), 16, 16);
      memcpy(m[row], row_of(lanes, matrix, row), 16);
    }
    for (int lane = 0; lane < 32; ++lane) {
      const int g = lane / 4, k = lane % 4 * 2;
      lanes[lane].out[matrix] =
          transposed ? m[k][g] | m[k + 1][g] << 16 : m[g][k] | m[g][k + 1] << 16;
    }
  }
}

void store_matrices(Thread* lanes, unsigned mask) {
  need_whole_warp(mask);
  const bool transposed = lanes[0].in[3];
  for (unsigned matrix = 0; matrix < lanes[0].in[2]; ++matrix) {
    uint16_t m[8][8];
    for (int lane = 0; lane < 32; ++lane)
      for (int e = 0; e < 2; ++e) {
        const int g = lane / 4, k = lane % 4 * 2 + e;
        (transposed ? m[k][g] : m[g][k]) = lanes[lane].in[4 + matrix] >> 16 * e;
      }
    for (int row = 0; row < 8; ++row) {
      check_shared(row_of(lanes, matrix, row), 16, 16);
      memcpy(row_of(lanes, matrix, row), m[row], 16);
    }
  }
}

void transpose(Thread* lanes, unsigned mask) {
  need_whole_warp(mask);
  auto element = [lanes](int r, int c) {
    return lanes[4 * r + c / 2].in[0] >> c % 2 * 16 & 0xffff;
  };
  for (int lane = 0; lane < 32; ++lane)
    lanes[lane].out[0] = element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4)
                                                               << 16;
}

// in[0..1] is the value and in[2] the lane to read.
void shuffle(Thread* lanes, unsigned mask) {
  FOR_LANES(lane, mask) {
    const unsigned source = lanes[lane].in[2];
    if (mask >> source & 1) memcpy(lanes[lane].out, lanes[source].in, 8);
    else memset(lanes[lane].out, POISON, 8);
  }
}

void ballot(Thread* lanes, unsigned mask) {
  unsigned votes = 0;
  FOR_LANES(lane, mask) votes |= lanes[lane].in[0] << lane;
  FOR_LANES(lane, mask) lanes[lane].out[0] = votes;
}

void match_any(Thread* lanes, unsigned mask) {
  FOR_LANES(lane, mask) {
    unsigned same = 0;
    FOR_LANES(other, mask) same |= unsigned(!memcmp(lanes[lane].in, lanes[other].in, 8)) << other;
    lanes[lane].out[0] = same;
  }
}

// in[0] is the value and in[1] the Reduction.
void reduce(Thread* lanes, unsigned mask) {
  const Thread& first = lanes[__builtin_ctz(mask)];
  unsigned total = first.in[0];
  FOR_LANES(lane, mask & (mask - 1)) {
    const unsigned value = lanes[lane].in[0];
    switch (first.in[1]) {
      case SUM:
        total += value;
        break;
      case MIN_SIGNED:
        total = std::min<int>(total, value);
        break;
      case MAX_SIGNED:
        total = std::max<int>(total, value);
        break;
      case MIN_UNSIGNED:
        total = std::min(total, value);
        break;
      case MAX_UNSIGNED:
        total = std::max(total, value);
        break;
      case AND:
        total &= value;
        break;
      case OR:
        total |= value;
        break;
      case XOR:
        total ^= value;
        break;
    }
  }
  FOR_LANES(lane, mask) lanes[lane].out[0] = total;
}

void sync_warp(Thread*, unsigned) {}

}  // namespace emu
