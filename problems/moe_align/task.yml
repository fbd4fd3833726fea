files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: reference.py, source: reference.py}

lang: py

description: |
  Group the tokens of a mixture-of-experts layer by expert, in blocks for a grouped GEMM.

  The input is `(topk_ids, num_experts, block_size)`: int32 `[T, k]`, E and B. Let n = T k. Return
  three int32 tensors:

  1. `sorted_token_ids`, of length n + E (B - 1): flat indices into `topk_ids`, grouped by ascending
     expert. Each group is padded with n to a multiple of B, and the tail is all n. An empty
     expert takes no block. The order inside a group is free, with the padding last.
  2. `expert_ids`: the owner of each block of B, the count rounded up; -1 past the last group.
  3. `num_tokens_post_padded`, of length 1: where the last group's padding ends.

  Ids outside [0, E) are dropped. The check is exact.

templates:
  Python: submission.py

ranking_by: geom
baseline: torch_sort

tests:
  - {tokens: 1, experts: 1, topk: 1, block_size: 1, seed: 1}
  - {tokens: 1, experts: 256, topk: 8, block_size: 16, seed: 2}
  - {tokens: 333, experts: 257, topk: 9, block_size: 64, seed: 3}
  - {tokens: 1001, experts: 60, topk: 3, block_size: 48, case: invalid, seed: 4}
  - {tokens: 100, experts: 8, topk: 2, block_size: 16, case: all_invalid, seed: 5}
  - {tokens: 4096, experts: 256, topk: 8, block_size: 128, case: one_expert, seed: 6}
  - {tokens: 4096, experts: 256, topk: 8, block_size: 128, case: balanced, seed: 7}
  - {tokens: 4099, experts: 257, topk: 7, block_size: 128, case: zipf, seed: 8}
  - {tokens: 3000, experts: 2050, topk: 5, block_size: 8, case: invalid, seed: 9}
  - {tokens: 5000, experts: 16, topk: 4, block_size: 1, case: zipf, seed: 10}
  - {tokens: 30001, experts: 257, topk: 9, block_size: 32, case: invalid, seed: 11}
  - {tokens: 300001, experts: 33, topk: 7, block_size: 256, case: zipf, seed: 12}

benchmarks:
  - {tokens: 16, experts: 256, topk: 8, block_size: 16, seed: 101}
  - {tokens: 4096, experts: 256, topk: 8, block_size: 128, seed: 102}
  - {tokens: 8192, experts: 8, topk: 2, block_size: 64, seed: 103}
  - {tokens: 65536, experts: 256, topk: 8, block_size: 128, seed: 104}

sweep:
  - {case: zipf}
  - {case: one_expert}
  - {case: invalid}
  - {case: all_invalid}
  - {case: balanced}

cpu:
  tests:
    - {tokens: 1, experts: 1, topk: 1, block_size: 1, seed: 1}
    - {tokens: 1, experts: 256, topk: 8, block_size: 16, seed: 2}
    - {tokens: 333, experts: 257, topk: 9, block_size: 64, case: zipf, seed: 3}
    - {tokens: 101, experts: 60, topk: 3, block_size: 48, case: invalid, seed: 4}
    - {tokens: 100, experts: 8, topk: 2, block_size: 16, case: all_invalid, seed: 5}
    - {tokens: 256, experts: 16, topk: 4, block_size: 32, case: one_expert, seed: 6}
  benchmarks:
    - {tokens: 16, experts: 64, topk: 8, block_size: 16, seed: 101}
    - {tokens: 1024, experts: 8, topk: 2, block_size: 64, seed: 102}
