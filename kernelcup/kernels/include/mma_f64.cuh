// The warp-wide product in fp64, D (16×8) += A (16×4) · B (4×8). With g = lane / 4 and t = lane %
// 4, a lane holds a0 = A[g][t], a1 = A[g+8][t] and b = B[t][g]. D is as in mma.cuh.
#pragma once
#include "common.cuh"

DEVICE void mma_f64(double (&d)[4], double a0, double a1, double b) {
#if __CUDA_ARCH__ >= 900  // twice as fast as the pair below
  asm volatile(
      "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
#else
  asm volatile(
      "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%4}, {%6}, {%0, %1};\n"
      "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2, %3}, {%5}, {%6}, {%2, %3};"
#endif
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(a0), "d"(a1), "d"(b));
}
