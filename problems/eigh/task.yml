files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: reference.py, source: reference.py}

lang: py

description: |
  Batched eigendecomposition of real symmetric matrices.

  The input is `A`: fp32, `[batch, n, n]`, symmetric. Return `(Q, L)`, both fp32 and on A's device:
  the eigenvectors in the columns of Q `[batch, n, n]`, and the eigenvalues L `[batch, n]` ascending.

  Any arithmetic will do that meets the gates. With `u = n * 2^-23` and `|.|` the matrix 1-norm,
  every matrix of a batch must have

      residual        |AQ - QL|    <= 200 u |A|
      reconstruction  |QLQ' - A|   <= 400 u |A|
      orthogonality   |Q'Q - I|    <= 100 u
      order           L[i] - L[j]  <= 100 u max|L|  for all i < j

  A case has the keys `batch`, `n`, `cond` (decades of dynamic range), `seed`, `case` (the family,
  dense by default) and `stowaway` (1 hides a matrix of another family in the later half of the
  batch). Magnitudes reach 1e19 and 1e-19. Keys, families and gates are those of GPU MODE's eigh,
  with `paired`, `blockdiag` and `stowaway` added and a stricter order gate. The score is the
  geometric mean of the ranked cases' times.

templates:
  Python: submission.py

test_timeout: 480
benchmark_timeout: 900
# A ranked run gets twice this. It makes about 100 calls at 640 × 512, of 10 s each for the starter.
ranked_timeout: 1200
ranking_by: geom
baseline: cusolver

tests:
  # Sizes
  - {batch: 3, n: 1, cond: 1, seed: 101}
  - {batch: 5, n: 2, cond: 1, seed: 102}
  - {batch: 7, n: 3, cond: 1, seed: 103}
  - {batch: 300, n: 17, cond: 1, seed: 104, case: mixed}
  - {batch: 20, n: 32, cond: 1, seed: 105}
  - {batch: 64, n: 32, cond: 1, seed: 106, case: mixed}
  - {batch: 9, n: 33, cond: 1, seed: 107, case: mixed}
  - {batch: 12, n: 100, cond: 1, seed: 108, case: mixed}
  - {batch: 40, n: 176, cond: 1, seed: 109}
  - {batch: 5, n: 255, cond: 1, seed: 110, case: mixed}
  - {batch: 40, n: 352, cond: 1, seed: 111}
  - {batch: 3, n: 513, cond: 1, seed: 112, case: mixed}
  - {batch: 4, n: 1024, cond: 1, seed: 113, case: mixed}
  - {batch: 1, n: 1201, cond: 1, seed: 114, case: psd}
  - {batch: 2, n: 2048, cond: 1, seed: 115, case: mixed}
  - {batch: 1, n: 4096, cond: 1, seed: 116}
  # Families
  - {batch: 16, n: 512, cond: 2, seed: 117}
  - {batch: 16, n: 512, cond: 0, seed: 118, case: rowscale}
  - {batch: 16, n: 512, cond: 4, seed: 119, case: spectrum}
  - {batch: 16, n: 512, cond: 3, seed: 120, case: diagonal}
  - {batch: 16, n: 512, cond: 2, seed: 121, case: psd}
  - {batch: 16, n: 512, cond: 0, seed: 122, case: rankdef}
  - {batch: 16, n: 512, cond: 0, seed: 123, case: nearrank}
  - {batch: 16, n: 512, cond: 0, seed: 124, case: repeated}
  - {batch: 16, n: 512, cond: 0, seed: 125, case: clustered}
  - {batch: 16, n: 512, cond: 0, seed: 126, case: band}
  - {batch: 16, n: 512, cond: 2, seed: 127, case: mixed}
  - {batch: 16, n: 512, cond: 0, seed: 128, case: paired}
  - {batch: 16, n: 512, cond: 2, seed: 129, case: blockdiag}
  - {batch: 5, n: 77, cond: 0, seed: 130, case: lapack_zero}
  - {batch: 16, n: 512, cond: 0, seed: 131, case: lapack_identity}
  - {batch: 8, n: 176, cond: 0, seed: 132, case: lapack_random_symmetric}
  - {batch: 20, n: 32, cond: 0, seed: 133, case: lapack_band_even_spectrum}
  - {batch: 6, n: 352, cond: 0, seed: 134, case: lapack_diag_even_spectrum}
  - {batch: 2, n: 1024, cond: 0, seed: 135, case: lapack_dense_even_spectrum}
  - {batch: 16, n: 512, cond: 0, seed: 136, case: lapack_diag_geometric_spectrum}
  - {batch: 5, n: 77, cond: 0, seed: 137, case: lapack_dense_geometric_spectrum}
  - {batch: 16, n: 512, cond: 0, seed: 138, case: lapack_diag_clustered_spectrum}
  - {batch: 8, n: 176, cond: 0, seed: 139, case: lapack_dense_clustered_spectrum}
  - {batch: 20, n: 32, cond: 0, seed: 140, case: lapack_diag_geometric_high_magnitude}
  - {batch: 6, n: 352, cond: 0, seed: 141, case: lapack_diag_geometric_low_magnitude}
  - {batch: 2, n: 1024, cond: 0, seed: 142, case: lapack_dense_even_high_magnitude}
  - {batch: 16, n: 512, cond: 0, seed: 143, case: lapack_dense_even_low_magnitude}
  - {batch: 5, n: 77, cond: 0, seed: 144, case: lapack_random_symmetric_high_magnitude}
  - {batch: 16, n: 512, cond: 0, seed: 145, case: lapack_random_symmetric_low_magnitude}
  - {batch: 8, n: 176, cond: 0, seed: 146, case: lapack_band_even_high_magnitude}
  - {batch: 20, n: 32, cond: 0, seed: 147, case: lapack_band_even_low_magnitude}
  # One matrix unlike the rest of its batch
  - {batch: 20, n: 32, cond: 0, seed: 148, case: lapack_dense_even_low_magnitude, stowaway: 1}
  - {batch: 24, n: 301, cond: 0, seed: 149, case: clustered, stowaway: 1}
  - {batch: 640, n: 512, cond: 0, seed: 150, case: clustered, stowaway: 1}

benchmarks:
  - {batch: 20, n: 32, cond: 1, seed: 201}
  - {batch: 40, n: 176, cond: 1, seed: 202}
  - {batch: 40, n: 352, cond: 1, seed: 203}
  - {batch: 640, n: 512, cond: 2, seed: 204}
  - {batch: 640, n: 512, cond: 2, seed: 205, case: mixed}
  - {batch: 640, n: 512, cond: 0, seed: 206, case: rankdef}
  - {batch: 640, n: 512, cond: 0, seed: 207, case: lapack_dense_even_spectrum}
  - {batch: 640, n: 512, cond: 0, seed: 208, case: clustered}
  - {batch: 60, n: 1024, cond: 2, seed: 209}
  - {batch: 60, n: 1024, cond: 2, seed: 210, case: mixed}
  - {batch: 60, n: 1024, cond: 0, seed: 211, case: nearrank}
  - {batch: 60, n: 1024, cond: 0, seed: 212, case: lapack_dense_geometric_spectrum}
  - {batch: 8, n: 2048, cond: 1, seed: 213}
  - {batch: 1, n: 4096, cond: 1, seed: 214}

report:
  - {name: "GPU MODE's 13", benchmarks: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]}

sweep:
  - {case: dense, cond: 0}
  - {case: dense, cond: 2}
  - {case: rowscale, cond: 0}
  - {case: spectrum, cond: 4}
  - {case: diagonal, cond: 3}
  - {case: psd, cond: 2}
  - {case: rankdef, cond: 0}
  - {case: nearrank, cond: 0}
  - {case: repeated, cond: 0}
  - {case: clustered, cond: 0}
  - {case: band, cond: 0}
  - {case: mixed, cond: 2}
  - {case: paired, cond: 0}
  - {case: blockdiag, cond: 2}
  - {case: lapack_zero, cond: 0}
  - {case: lapack_identity, cond: 0}
  - {case: lapack_random_symmetric, cond: 0}
  - {case: lapack_band_even_spectrum, cond: 0}
  - {case: lapack_diag_even_spectrum, cond: 0}
  - {case: lapack_dense_even_spectrum, cond: 0}
  - {case: lapack_diag_geometric_spectrum, cond: 0}
  - {case: lapack_dense_geometric_spectrum, cond: 0}
  - {case: lapack_diag_clustered_spectrum, cond: 0}
  - {case: lapack_dense_clustered_spectrum, cond: 0}
  - {case: lapack_diag_geometric_high_magnitude, cond: 0}
  - {case: lapack_diag_geometric_low_magnitude, cond: 0}
  - {case: lapack_dense_even_high_magnitude, cond: 0}
  - {case: lapack_dense_even_low_magnitude, cond: 0}
  - {case: lapack_random_symmetric_high_magnitude, cond: 0}
  - {case: lapack_random_symmetric_low_magnitude, cond: 0}
  - {case: lapack_band_even_high_magnitude, cond: 0}
  - {case: lapack_band_even_low_magnitude, cond: 0}
  - {case: clustered, cond: 0, stowaway: 1}
  - {case: diagonal, cond: 0, stowaway: 1}
  - {case: lapack_dense_even_low_magnitude, cond: 0, stowaway: 1}

cpu:
  tests:
    - {batch: 3, n: 1, cond: 1, seed: 301}
    - {batch: 5, n: 2, cond: 1, seed: 302}
    - {batch: 20, n: 32, cond: 1, seed: 303}
    - {batch: 16, n: 33, cond: 2, seed: 304, case: mixed}
    - {batch: 4, n: 48, cond: 0, seed: 305, case: rankdef}
    - {batch: 4, n: 64, cond: 0, seed: 306, case: repeated}
    - {batch: 4, n: 40, cond: 0, seed: 307, case: paired}
    - {batch: 4, n: 57, cond: 2, seed: 308, case: blockdiag}
    - {batch: 2, n: 24, cond: 0, seed: 309, case: lapack_zero}
    - {batch: 4, n: 32, cond: 0, seed: 310, case: lapack_dense_even_high_magnitude}
    - {batch: 4, n: 45, cond: 0, seed: 311, case: lapack_band_even_low_magnitude}
    - {batch: 8, n: 128, cond: 0, seed: 312, case: clustered, stowaway: 1}
  benchmarks:
    - {batch: 20, n: 32, cond: 1, seed: 313}
    - {batch: 8, n: 96, cond: 2, seed: 314, case: mixed}
    - {batch: 8, n: 128, cond: 0, seed: 315, case: clustered}
