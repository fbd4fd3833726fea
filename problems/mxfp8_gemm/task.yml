files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: reference.py, source: reference.py}

lang: py

description: |
  Multiply two block-scaled FP8 (MXFP8) matrices.

  The input is `(a, b, a_scale, b_scale)`. a is e4m3 `[M, K]`. b is e4m3 `[K, N]`, column-major. K
  is a multiple of 32, and each 32 values along K share a byte e that is worth `2^(e-127)`. Return
  bf16 `[M, N]`.

  The scales are flat uint8, swizzled. For row r (of M, or of N), column `c = k // 32` and
  `T = ceil(K / 128)`, the offset is

      ((r // 128) * T + c // 4) * 512 + (r % 32) * 16 + (r % 128 // 32) * 4 + c % 4

  in `ceil(rows / 128) * T * 512` bytes. The padding may hold anything, 255 (NaN) included.

  With A and B dequantised in fp64, and squares taken elementwise, every element must satisfy

      |out - A B| <= 2^-7 |A B| + 2^-9 sqrt(A^2 B^2)

templates:
  Python: submission.py

ranking_by: geom
baseline: dequantize_cublas
flop_bits: 8

test_timeout: 300
benchmark_timeout: 300
ranked_timeout: 600

tests:
  - {m: 1, n: 8, k: 32, seed: 1}
  - {m: 1, n: 4096, k: 4096, seed: 2}
  - {m: 7, n: 1001, k: 1056, junk: true, seed: 3}
  - {m: 16, n: 520, k: 2048, case: tiny_blocks, seed: 4}
  - {m: 17, n: 129, k: 96, junk: true, seed: 5}
  - {m: 50, n: 2052, k: 4160, case: outliers, junk: true, seed: 6}
  - {m: 128, n: 1024, k: 1024, case: zero_blocks, seed: 7}
  - {m: 130, n: 777, k: 2144, spread: 12, junk: true, seed: 8}
  - {m: 256, n: 512, k: 512, case: selector, seed: 9}
  - {m: 300, n: 300, k: 160, case: block_scales, junk: true, seed: 10}
  - {m: 1000, n: 2049, k: 2080, junk: true, seed: 11}
  - {m: 1025, n: 2056, k: 2144, case: outliers, junk: true, seed: 12}
  - {m: 1024, n: 2048, k: 2048, case: tiny_blocks, seed: 13}
  - {m: 1024, n: 2048, k: 2048, case: zero_blocks, seed: 14}
  - {m: 1024, n: 2048, k: 2048, case: row_scales, seed: 15}
  - {m: 1024, n: 2048, k: 2048, case: stowaway, seed: 16}
  - {m: 1024, n: 2048, k: 2048, spread: 12, seed: 17}
  - {m: 1024, n: 2048, k: 16384, case: positive, seed: 18}
  - {m: 1024, n: 2048, k: 4096, case: waves, seed: 19}
  - {m: 1024, n: 2048, k: 4096, case: cancelling, seed: 20}

benchmarks:
  - {m: 4, n: 6144, k: 4096, seed: 101}
  - {m: 16, n: 7168, k: 7168, seed: 102}
  - {m: 128, n: 7168, k: 7168, seed: 103}
  - {m: 1024, n: 4096, k: 4096, seed: 104}
  - {m: 4096, n: 4096, k: 4096, seed: 105}
  - {m: 8192, n: 8192, k: 8192, seed: 106}
  - {m: 4096, n: 4096, k: 4096, spread: 12, seed: 107}

sweep:
  - {case: positive, spread: 0}
  - {case: zero_blocks, spread: 0}
  - {case: tiny_blocks, spread: 0}
  - {case: outliers, spread: 0}
  - {case: row_scales, spread: 0}
  - {case: block_scales, spread: 0}
  - {case: selector, spread: 0}
  - {case: stowaway, spread: 0}
  - {case: waves, spread: 0}
  - {case: cancelling, spread: 0}
  - {case: normal, spread: 30, junk: true}

cpu:
  tests:
    - {m: 1, n: 8, k: 32, seed: 1}
    - {m: 7, n: 131, k: 160, junk: true, seed: 2}
    - {m: 16, n: 64, k: 256, case: tiny_blocks, seed: 3}
    - {m: 33, n: 64, k: 256, case: zero_blocks, seed: 4}
    - {m: 33, n: 64, k: 256, case: outliers, seed: 5}
    - {m: 130, n: 70, k: 224, spread: 12, junk: true, seed: 6}
    - {m: 40, n: 40, k: 128, case: selector, seed: 7}
  benchmarks:
    - {m: 4, n: 256, k: 256, seed: 101}
    - {m: 128, n: 128, k: 256, seed: 102}
