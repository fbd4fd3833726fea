description: |
  Not a competition: plain operations whose times run from 5 µs to 100 ms on an H100, to measure
  the judge with. `add` sums two n × n matrices; `matmul` multiplies them, and `copy_` copies one
  over the other, `repeats` times over.

tests:
  - {operation: add, n: 64}
  - {operation: matmul, n: 256}

benchmarks:
  - {operation: add, n: 64}
  - {operation: add, n: 1024}
  - {operation: matmul, n: 1024}
  - {operation: add, n: 2048}
  - {operation: matmul, n: 2048}
  - {operation: copy_, n: 4096}
  - {operation: matmul, n: 3072}
  - {operation: add, n: 8192}
  - {operation: matmul, n: 4096}
  - {operation: matmul, n: 7168}
  - {operation: add, n: 8192, repeats: 75}
  - {operation: add, n: 8192, repeats: 750}

cpu:
  benchmarks:
    - {operation: add, n: 64}
    - {operation: matmul, n: 256}

ranking_by: geom
