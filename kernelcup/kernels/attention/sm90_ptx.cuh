// What sm90_prefill.cu adds to tma.cuh and wgmma.cuh: loads from four axes, and a transposed B.
// FP16 chooses the inputs' type: 1 for fp16, 0 for bf16.
#pragma once
#include "cluster.cuh"
#include "tma.cuh"
#include "wgmma.cuh"

// A place in a [batch, row, head, column] tensor. Whatever lies outside the tensor reads as zero.
struct TileCoord {
  int column, head, row, batch;
};

DEVICE void tma_load_4d(void* shared, const TensorMap& map, TileCoord at, uint64_t* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2];"
      :
      : "r"(shared_address(shared)), "l"(&map), "r"(shared_address(barrier)), "r"(at.column),
        "r"(at.head), "r"(at.row), "r"(at.batch)
      : "memory");
}

// Delivers to the same place, and counts on the same barrier, in every block of the cluster.
template <int BLOCKS>
DEVICE void tma_multicast(void* shared, const TensorMap& map, TileCoord at, uint64_t* barrier) {
  if constexpr (BLOCKS == 1) return tma_load_4d(shared, map, at, barrier);
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%3, %4, %5, %6}], [%2], %7;"
      :
      : "r"(shared_address(shared)), "l"(&map), "r"(shared_address(barrier)), "r"(at.column),
        "r"(at.head), "r"(at.row), "r"(at.batch), "h"(uint16_t((1 << BLOCKS) - 1))
      : "memory");
}

// Whether any of the 128 threads that meet at this named barrier says yes.
DEVICE bool warpgroup_any(int barrier, bool yes) {
  uint32_t any;
  asm volatile(
      "{ .reg .pred mine, all;\n"
      "setp.ne.u32 mine, %2, 0;\n"
      "bar.red.or.pred all, %1, 128, mine;\n"
      "selp.u32 %0, 1, 0, all; }"
      : "=r"(any)
      : "r"(barrier), "r"(uint32_t(yes))
      : "memory");
  return __any_sync(FULL_WARP, any);  // tells the compiler that the lanes agree
}

template <int N>
DEVICE void pin_registers(uint32_t (&fragments)[N][4]) {
#pragma unroll
  for (int i = 0; i < 4 * N; ++i) asm volatile("" : "+r"(fragments[i / 4][i % 4])::"memory");
}

// Waits until at most PENDING committed groups are under way; `result` must be of an earlier one.
template <int PENDING, int N>
DEVICE void wgmma_wait(float (&result)[N]) {
  wgmma_wait<PENDING>();
  pin_registers(result);
}

// Describes B as TMA leaves it: panels of 128-byte swizzled rows, `panel_bytes` apart.
DEVICE uint64_t wgmma_descriptor(uint32_t address, uint32_t panel_bytes) {
  constexpr uint64_t SWIZZLE_128 = 1ull << 62, EIGHT_ROWS = uint64_t(1024 >> 4) << 32;
  address &= 0x3ffff;  // In a cluster, the higher bits hold the block's rank.
  return SWIZZLE_128 | EIGHT_ROWS | ((address >> 4) + (panel_bytes >> 4 << 16));
}

#if FP16
#define INPUT_TYPES ".f16.f16"
#else
#define INPUT_TYPES ".bf16.bf16"
#endif

// D (64×N) = A (64×16) · B (16×N), added to D if `accumulate`. Each warp holds 16 rows of A and of
// D, laid out as in mma.cuh. B's rows in memory run along k, or with TRANSPOSED along n.
template <bool TRANSPOSED>
DEVICE void wgmma(float (&d)[32], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  asm volatile(
      "{ .reg .pred add; setp.ne.u32 add, %37, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32" INPUT_TYPES " {" WGMMA_FIRST_32
      "}, {%32, %33, %34, %35}, %36, add, 1, 1, %38; }"
      : WGMMA_D32(0)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(uint32_t(accumulate)),
        "n"(int(TRANSPOSED)));
}

template <bool TRANSPOSED>
DEVICE void wgmma(float (&d)[64], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  asm volatile(
      "{ .reg .pred add; setp.ne.u32 add, %69, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32" INPUT_TYPES " {" WGMMA_FIRST_64
      "}, {%64, %65, %66, %67}, %68, add, 1, 1, %70; }"
      : WGMMA_D32(0), WGMMA_D32(32)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(uint32_t(accumulate)),
        "n"(int(TRANSPOSED)));
}
