description: The sine of a vector, by way of `work.compute`, which takes a known least time.
tests:
  - {size: 1000, seed: 1}
benchmarks:
  - {size: 1000, seed: 2}
sweep:
  - {scale: 3}
  - {scale: 5}
