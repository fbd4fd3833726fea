// A merge multiplies the old eigenvectors by a Cauchy-like matrix. These are its generators, which
// laed1.cuh computes and laed3.cu applies.
//
// New vector i takes  numerator[j] / ((pole[j] − origin[i]) · slope[i] + offset[i])  of the old
// vector source[j]. Among the new vectors, and among the old ones of each half, the live ones come
// first and the deflated ones follow in their old order. For a deflated pair the same formula gives
// 1 at its source and, after rounding, 0 elsewhere.
#pragma once
#include "common.cuh"
#include "half.cuh"

#ifndef FP64
#define FP64 0
#endif

#if FP64
typedef double real;
#else
typedef float real;
#endif

constexpr int LEAF = 64;
// Live poles lie within ±1, and deflated ones beyond this.
constexpr real DEFLATED = 2;
// Vectors are stored times this, which keeps their low halves clear of fp16's subnormals.
constexpr float STORED_SCALE = 1024;

// The rows of a level's generators, each as long as the padded matrix.
enum { OLD_POLE, OLD_NUMERATOR, OLD_SOURCE, NEW_ORIGIN, NEW_SLOPE, NEW_OFFSET, GENERATOR_ROWS };
static_assert(GENERATOR_ROWS == 6, "tree.py allocates this many");

struct NewGenerator {
  real origin, slope, offset;
};

// The entries that one trip of a loop takes.
template <int CHUNK, typename T = real>
struct alignas(CHUNK * sizeof(T) < 16 ? 8 : 16) Chunk {
  T at[CHUNK];
};

template <int CHUNK, typename T>
DEVICE Chunk<CHUNK, T> load_chunk(const T* from) {
  return *reinterpret_cast<const Chunk<CHUNK, T>*>(from);
}

DEVICE uint32_t low_half2(float x, float y, uint32_t high) {
  const float2 rounded = unpack_half2(high);
  return pack_half2(x - rounded.x, y - rounded.y);
}

// Eight components as fp16 and, for split vectors, what that leaves of them one plane further on.
template <bool WITH_LOW>
DEVICE void store_halves(const float (&x)[8], uint16_t* to, int plane) {
  const uint4 high = make_uint4(pack_half2(x[0], x[1]), pack_half2(x[2], x[3]),
                                pack_half2(x[4], x[5]), pack_half2(x[6], x[7]));
  *reinterpret_cast<uint4*>(to) = high;
  if (WITH_LOW)
    *reinterpret_cast<uint4*>(to + plane) =
        make_uint4(low_half2(x[0], x[1], high.x), low_half2(x[2], x[3], high.y),
                   low_half2(x[4], x[5], high.z), low_half2(x[6], x[7], high.w));
}
