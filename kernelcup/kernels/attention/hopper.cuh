// The Hopper instructions that prefill.cu needs: tiled TMA loads, and wgmma with A in registers.
// FP16 chooses the inputs' type: 1 for fp16, 0 for bf16.
#pragma once
#include "cluster.cuh"
#include "half.cuh"

struct __align__(64) TensorMap {
  uint64_t opaque[16];
};

// A place in a [batch, row, head, column] tensor. Whatever lies outside the tensor reads as zero.
struct Corner {
  int column, head, row, batch;
};

DEVICE void tma_load(void* shared, const TensorMap& map, Corner at, uint64_t* barrier) {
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
DEVICE void tma_multicast(void* shared, const TensorMap& map, Corner at, uint64_t* barrier) {
  if constexpr (BLOCKS == 1) return tma_load(shared, map, at, barrier);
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

DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Keeps the compiler from moving uses of these registers across the statements around it.
template <int N>
DEVICE void pin(float (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int N>
DEVICE void pin(uint32_t (&fragments)[N][4]) {
#pragma unroll
  for (int i = 0; i < 4 * N; ++i) asm volatile("" : "+r"(fragments[i / 4][i % 4])::"memory");
}

// Waits until at most PENDING committed groups are under way; `result` must be of an earlier one.
template <int PENDING, int N>
DEVICE void wgmma_wait(float (&result)[N]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
  pin(result);
}

// Describes B as TMA leaves it: panels of 128-byte swizzled rows, `panel_bytes` apart.
DEVICE uint64_t wgmma_descriptor(uint32_t address, uint32_t panel_bytes) {
  constexpr uint64_t SWIZZLE_128 = 1ull << 62, EIGHT_ROWS = uint64_t(1024 >> 4) << 32;
  address &= 0x3ffff;  // In a cluster, the higher bits hold the block's rank.
  return SWIZZLE_128 | EIGHT_ROWS | ((address >> 4) + (panel_bytes >> 4 << 16));
}

#if FP16
#define INPUT_TYPES ".f16.f16"
DEVICE uint32_t pack_pair(float low, float high) { return pack_half2(low, high); }
#else
#define INPUT_TYPES ".bf16.bf16"
DEVICE uint32_t pack_pair(float low, float high) { return pack_bfloat2(low, high); }
#endif

#define FIRST_32_OPERANDS                                                  \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NEXT_32_OPERANDS                                                             \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define BIND_4(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define BIND_16(d, i) BIND_4(d, i), BIND_4(d, i + 4), BIND_4(d, i + 8), BIND_4(d, i + 12)
#define BIND_32(d, i) BIND_16(d, i), BIND_16(d, i + 16)

// D (64×N) = A (64×16) · B (16×N), added to D if `accumulate`. Each warp holds 16 rows of A and of
// D, laid out as in mma.cuh. B's rows in memory run along k, or with TRANSPOSED along n.
template <bool TRANSPOSED>
DEVICE void wgmma(float (&d)[32], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  asm volatile(
      "{ .reg .pred add; setp.ne.u32 add, %37, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32" INPUT_TYPES " {" FIRST_32_OPERANDS
      "}, {%32, %33, %34, %35}, %36, add, 1, 1, %38; }"
      : BIND_32(d, 0)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(uint32_t(accumulate)),
        "n"(int(TRANSPOSED)));
}

template <bool TRANSPOSED>
DEVICE void wgmma(float (&d)[64], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  asm volatile(
      "{ .reg .pred add; setp.ne.u32 add, %69, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32" INPUT_TYPES " {" FIRST_32_OPERANDS
      ", " NEXT_32_OPERANDS "}, {%64, %65, %66, %67}, %68, add, 1, 1, %70; }"
      : BIND_32(d, 0), BIND_32(d, 32)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(uint32_t(accumulate)),
        "n"(int(TRANSPOSED)));
}
