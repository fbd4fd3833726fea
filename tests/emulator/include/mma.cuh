#pragma once
#include "common.cuh"

namespace emu {

template <typename D, typename A>
void product(Collective operation, D& d, const A& a, uint32_t b0, uint32_t b1) {
  Thread& self = *here.thread;
  __builtin_memcpy(self.in, a, sizeof(A));
  self.in[4] = b0;
  self.in[5] = b1;
  __builtin_memcpy(self.in + 6, d, sizeof(D));
  meet(FULL_WARP, operation);
  __builtin_memcpy(d, self.out, sizeof(D));
}

inline Thread& point_at(const void* row, unsigned matrices, bool transposed) {
  Thread& self = *here.thread;
  __builtin_memcpy(self.in, &row, 8);
  self.in[2] = matrices;
  self.in[3] = transposed;
  return self;
}

}  // namespace emu

DEVICE void mma_f16(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emu::product(emu::mma_f16, d, a, b0, b1);
}

DEVICE void mma_f16_k8(float (&d)[4], const uint32_t (&a)[2], uint32_t b) {
  emu::product(emu::mma_f16_k8, d, a, b, 0);
}

DEVICE void mma_bf16(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emu::product(emu::mma_bf16, d, a, b0, b1);
}

DEVICE void mma_tf32(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emu::product(emu::mma_tf32, d, a, b0, b1);
}

template <int N>
DEVICE void ldmatrix(uint32_t (&r)[N], const void* row, bool transposed = false) {
  emu::Thread& self = emu::point_at(row, N, transposed);
  emu::meet(FULL_WARP, emu::load_matrices);
  __builtin_memcpy(r, self.out, sizeof r);
}

template <int N>
DEVICE void stmatrix(void* row, const uint32_t (&r)[N], bool transposed = false) {
  __builtin_memcpy(emu::point_at(row, N, transposed).in + 4, r, sizeof r);
  emu::meet(FULL_WARP, emu::store_matrices);
}

template <int N>
DEVICE void ldmatrix_trans(uint32_t (&r)[N], const void* row) {
  ldmatrix(r, row, true);
}

template <int N>
DEVICE void stmatrix_trans(void* row, const uint32_t (&r)[N]) {
  stmatrix(row, r, true);
}

DEVICE uint32_t movmatrix(uint32_t pair) {
  return emu::exchange<uint32_t>(FULL_WARP, emu::transpose, pair, 0, 2);
}
