// Warpgroup tensor-core products, D (64×N) += A (64×K) · B (N×K)ᵀ, and what feeds them (sm_90a).
// Other cards get those in fp16 from wgmma_by_warps.cuh.
//
// A tile in shared memory starts at a multiple of 1024 bytes and has rows of 128 bytes along K;
// 16-byte chunk c of row r is stored as chunk c ^ (r % 8). One product takes 32 bytes of each row.
// Warp w of the four holds rows 16w to 16w + 15 of A and D, laid out as in mma.cuh: d[4j] to
// d[4j + 3] are the 16×8 block at column 8j.
#pragma once
#include "async.cuh"
#include "common.cuh"

// The first multiple of 1024 bytes at or after `shared`.
DEVICE uint8_t* align_for_tiles(uint8_t* shared) {
  return shared + (-shared_address(shared) & 1023);
}

#if HAS_WGMMA
// Names the rows from `tile` on. Adding n moves it by 16n bytes.
DEVICE uint64_t tile_descriptor(const void* tile) {
  constexpr uint64_t SWIZZLE_128 = 1ull << 62, EIGHT_ROWS = 64ull << 32, UNUSED_STRIDE = 1ull << 16;
  return SWIZZLE_128 | EIGHT_ROWS | UNUSED_STRIDE | (shared_address(tile) & 0x3ffff) >> 4;
}

// Goes between ordinary use of the registers and the products that take them.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING = 0>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The compiler does not know that a product runs on: this keeps uses of `d` below a wait.
template <int COUNT>
DEVICE void pin_registers(float (&d)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(d[i])::"memory");
}

#define WGMMA_D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define WGMMA_D16(i) WGMMA_D4(i), WGMMA_D4(i + 4), WGMMA_D4(i + 8), WGMMA_D4(i + 12)
#define WGMMA_D32(i) WGMMA_D16(i), WGMMA_D16(i + 16)
#define WGMMA_FIRST_32                                                     \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WGMMA_FIRST_64                                                                 \
  WGMMA_FIRST_32                                                                       \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

// N = 128. The sum is truncated to about 14 bits, so chains must be short.
DEVICE void wgmma_e4m3(float (&d)[64], uint64_t a, uint64_t b, bool accumulate) {
  asm volatile(
      "{ .reg .pred keep; setp.ne.b32 keep, %66, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k32.f32.e4m3.e4m3 {" WGMMA_FIRST_64
      "}, %64, %65, keep, 1, 1; }"
      : WGMMA_D32(0), WGMMA_D32(32)
      : "l"(a), "l"(b), "r"(int(accumulate)));
}

// A from registers, with N = 64 or 128.
DEVICE void wgmma_bf16(float (&d)[32], const uint32_t (&a)[4], uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" WGMMA_FIRST_32
               "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
               : WGMMA_D32(0)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

DEVICE void wgmma_bf16(float (&d)[64], const uint32_t (&a)[4], uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" WGMMA_FIRST_64
               "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
               : WGMMA_D32(0), WGMMA_D32(32)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

// A from registers, and B transposed: 16 rows of the tile are K, and their 64 elements are N.
DEVICE void wgmma_f16_trans(float (&d)[32], const uint32_t (&a)[4], uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" WGMMA_FIRST_32
               "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
               : WGMMA_D32(0)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

// cp_async_bulk to the same place, and the same mbarrier, in each block whose bit is in `ranks`.
DEVICE void cp_async_bulk_multicast(void* shared, const void* global, uint32_t bytes,
                                    uint64_t* barrier, uint16_t ranks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1], %2, [%3], %4;"
      :
      : "r"(shared_address(shared)), "l"(global), "r"(bytes), "r"(shared_address(barrier)),
        "h"(ranks)
      : "memory");
}

// How L2 is to treat a load: data that is read once should not push out anything else.
DEVICE uint64_t l2_policy(bool read_once) {
  uint64_t first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return read_once ? first : normal;
}
#else
#include "wgmma_by_warps.cuh"
#endif
