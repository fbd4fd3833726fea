// e4m3 values as plain bytes, and the bf16 arithmetic that scales them.
#pragma once
#include "common.cuh"

// Rounds to nearest even, and keeps subnormals.
DEVICE uint32_t mul_bfloat2(uint32_t a, uint32_t b) {
  uint32_t d;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(0x80008000u));
  return d;
}

// The first or second two e4m3 bytes of a word, as a pair of bf16. Exact, NaN included.
DEVICE uint32_t e4m3_to_bfloat2(uint32_t four, int half) {
#if __CUDA_ARCH__ < 890
  // An e4m3's bits, moved into a bf16, are its value times 2⁻¹²⁰. Only NaN carries into bit 7.
  const uint32_t bytes = __byte_perm(four, 0, half ? 0x4342 : 0x4140);
  const uint32_t magnitudes = bytes & 0x007f007fu, nan = (magnitudes + 0x00010001u) & 0x00800080u;
  return mul_bfloat2(magnitudes << 4 | (bytes & 0x00800080u) << 8 | nan * 0xff, 0x7b807b80u);
#else
  uint16_t two[2];  // unlike a shift, this takes no instruction
  asm("mov.b32 {%0, %1}, %2;" : "=h"(two[0]), "=h"(two[1]) : "r"(four));
  uint32_t pair;
  asm("{ .reg .b32 h2, low, high; .reg .b16 l, h;\n"
      "cvt.rn.f16x2.e4m3x2 h2, %1; mov.b32 {l, h}, h2;\n"
      "cvt.f32.f16 low, l; cvt.f32.f16 high, h; prmt.b32 %0, low, high, 0x7632; }"
      : "=r"(pair)
      : "h"(two[half]));
  return pair;
#endif
}

// Sixteen values that are read once. The surrounding 256 bytes come into L2 with them, which suits
// DRAM, and are the first to leave it.
DEVICE uint4 load_once(const uint8_t* source) {
  uint4 v;
  asm volatile("ld.global.cs.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(source));
  return v;
}
