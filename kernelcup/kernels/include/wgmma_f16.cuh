// The fp16 warpgroup products, on the tiles of wgmma.cuh. Each takes 16 values along K.
#pragma once
#include "wgmma.cuh"

#if HAS_WGMMA
// D (64×128) = A · Bᵀ, added to D if `accumulate`, with A in shared memory.
DEVICE void wgmma_f16(float (&d)[64], uint64_t a, uint64_t b, bool accumulate) {
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %66, 0;\n"
               "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" WGMMA_FIRST_64
               "}, %64, %65, keep, 1, 1, 0, 0; }"
               : WGMMA_D32(0), WGMMA_D32(32)
               : "l"(a), "l"(b), "r"(int(accumulate)));
}

// The same with A in registers.
DEVICE void wgmma_f16(float (&d)[64], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %69, 0;\n"
               "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" WGMMA_FIRST_64
               "}, {%64, %65, %66, %67}, %68, keep, 1, 1, 0; }"
               : WGMMA_D32(0), WGMMA_D32(32)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(accumulate)));
}

// D (64×64) += A · Bᵀ, or with ROWS += A · B, where B is 16 whole rows of a tile.
template <bool ROWS>
DEVICE void wgmma_f16(float (&d)[32], const uint32_t (&a)[4], uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" WGMMA_FIRST_32
               "}, {%32, %33, %34, %35}, %36, 1, 1, 1, %37;"
               : WGMMA_D32(0)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(ROWS)));
}

// Names four tiles of 64 rows that follow each other, as the 256 columns of a B_ROWS operand.
DEVICE uint64_t four_tiles_descriptor(const void* first) {
  return tile_descriptor(first) + ((8192ull / 16 - 1) << 16);
}

// D (64×256) (+)= A · Bᵀ, both in shared memory. With A_ROWS or B_ROWS, that operand is stored
// transposed: its tile's rows run along K.
template <bool A_ROWS, bool B_ROWS>
DEVICE void wgmma_f16(float (&d)[128], uint64_t a, uint64_t b, bool accumulate) {
  asm volatile(
      "{ .reg .pred keep; setp.ne.b32 keep, %130, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {" WGMMA_FIRST_64
      ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
      ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
      ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
      ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
      "}, %128, %129, keep, 1, 1, %131, %132; }"
      : WGMMA_D32(0), WGMMA_D32(32), WGMMA_D32(64), WGMMA_D32(96)
      : "l"(a), "l"(b), "r"(int(accumulate)), "n"(int(A_ROWS)), "n"(int(B_ROWS)));
}
#endif
