// N×N fp32 matrices in shared memory, for a block of 4N threads.
#pragma once
#include "common.cuh"

#ifndef ORDER
#define ORDER 32
#endif

constexpr int N = ORDER, THREADS = 4 * N;
constexpr int PITCH = N + 4;
constexpr float EPSILON = 0x1p-23f;

typedef float Tile[N][PITCH];

// Copies COUNT floats, rounded up to fours, from 16-byte-aligned shared memory into registers.
template <int COUNT>
DEVICE void load_floats(float* target, const float* source) {
#pragma unroll
  for (int j = 0; j < COUNT; j += 4) {
    const float4 four = *reinterpret_cast<const float4*>(source + j);
    target[j] = four.x, target[j + 1] = four.y, target[j + 2] = four.z, target[j + 3] = four.w;
  }
}
