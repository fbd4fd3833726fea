files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: reference.py, source: reference.py}

lang: py

description: |
  Scaled dot-product attention, softmax(QKᵀ/√D)·V, for prefill, decoding and huge batches of tiny
  sequences.

  The input is `(q, k, v, mask, kv_lengths, causal)`. q is `[B, Sq, Hq, D]`; k and v are
  `[B, Skv, Hkv, D]`, with Hkv dividing Hq; all are bf16, fp16 or fp32. Query head h uses key head
  h ÷ (Hq / Hkv). At most one of `mask` (bool `[B, Sq, Skv]`, True attends) and `kv_lengths` (int32
  `[B]`) is not None. With `causal`, query i attends to keys 0 to i. A row with nothing to attend to
  is zero. Return a tensor of q's shape and dtype.

  Against fp64, each batch element may be off by twice the largest error of plain arithmetic in the
  input's dtype, plus one rounding of its largest value, and never by more than 1/16 of that value.
  So scale the logits, and keep them, in fp32. Long sequences are judged in bands of up to 256 query
  rows.

  - `masking`: `none`; `lengths` (evenly spaced over [Skv/4, Skv], shuffled); `ragged` (random
    lengths, 0 and Skv among them); `mask` (random, with empty rows).
  - `values`: `normal`; `peaked` (logits 16 times larger); `rising` (logits climb from -120 to 120
    along the keys); `huge_hidden` (keys and values that nothing attends to are 10,000 times
    larger); `cancelling` (equal logits, and values that nearly cancel, so that every key counts).

templates:
  Python: submission.py

ranking_by: geom
baseline: torch_sdpa
test_timeout: 300
benchmark_timeout: 300
ranked_timeout: 600

tests:
  # Prefill, with sizes that no tile divides
  - {batch: 1, heads: 1, kv_heads: 1, q_len: 1, kv_len: 1, dim: 64, seed: 1}
  - {batch: 1, heads: 4, kv_heads: 4, q_len: 512, kv_len: 512, dim: 128, seed: 2}
  - {batch: 2, heads: 6, kv_heads: 2, q_len: 333, kv_len: 517, dim: 64, causal: true, seed: 3}
  - {batch: 2, heads: 4, kv_heads: 1, q_len: 517, kv_len: 333, dim: 128, causal: true, dtype: fp16, seed: 4}
  - {batch: 2, heads: 3, kv_heads: 3, q_len: 200, kv_len: 301, dim: 80, dtype: fp32, seed: 5}
  - {batch: 3, heads: 4, kv_heads: 2, q_len: 257, kv_len: 700, dim: 96, masking: lengths, seed: 6}
  - {batch: 2, heads: 2, kv_heads: 2, q_len: 130, kv_len: 190, dim: 256, causal: true, seed: 7}
  # Masks and lengths, with empty rows and huge values behind them
  - {batch: 5, heads: 4, kv_heads: 2, q_len: 300, kv_len: 1000, dim: 64, masking: ragged, values: huge_hidden, seed: 8}
  - {batch: 4, heads: 4, kv_heads: 4, q_len: 391, kv_len: 391, dim: 128, causal: true, masking: ragged, dtype: fp16, seed: 9}
  - {batch: 3, heads: 4, kv_heads: 2, q_len: 211, kv_len: 467, dim: 128, masking: mask, values: huge_hidden, seed: 10}
  - {batch: 2, heads: 2, kv_heads: 2, q_len: 300, kv_len: 300, dim: 64, causal: true, masking: mask, dtype: fp16, values: huge_hidden, seed: 11}
  - {batch: 3, heads: 2, kv_heads: 1, q_len: 77, kv_len: 150, dim: 40, masking: mask, dtype: fp32, seed: 12}
  # Logits that overflow a careless softmax
  - {batch: 2, heads: 4, kv_heads: 4, q_len: 384, kv_len: 1024, dim: 64, values: peaked, seed: 13}
  - {batch: 2, heads: 4, kv_heads: 2, q_len: 640, kv_len: 640, dim: 128, causal: true, values: rising, seed: 14}
  - {batch: 2, heads: 2, kv_heads: 2, q_len: 256, kv_len: 900, dim: 128, dtype: fp16, values: rising, seed: 15}
  - {batch: 1, heads: 2, kv_heads: 2, q_len: 100, kv_len: 400, dim: 64, dtype: fp32, values: peaked, seed: 16}
  # Decoding
  - {batch: 1, heads: 8, kv_heads: 2, q_len: 1, kv_len: 5001, dim: 128, seed: 17}
  - {batch: 6, heads: 8, kv_heads: 1, q_len: 1, kv_len: 3000, dim: 128, masking: ragged, values: huge_hidden, seed: 18}
  - {batch: 3, heads: 4, kv_heads: 4, q_len: 3, kv_len: 2049, dim: 64, masking: mask, dtype: fp16, seed: 19}
  - {batch: 2, heads: 8, kv_heads: 2, q_len: 4, kv_len: 4096, dim: 128, values: rising, seed: 20}
  - {batch: 2, heads: 8, kv_heads: 2, q_len: 1, kv_len: 20001, dim: 128, values: cancelling, seed: 49}
  # Tiny sequences, and batches past the 65,535 that a grid axis holds
  - {batch: 7, heads: 3, kv_heads: 3, q_len: 5, kv_len: 9, dim: 24, masking: ragged, dtype: fp32, seed: 21}
  - {batch: 33, heads: 4, kv_heads: 2, q_len: 13, kv_len: 29, dim: 32, masking: mask, values: huge_hidden, seed: 22}
  - {batch: 65535, heads: 2, kv_heads: 2, q_len: 8, kv_len: 8, dim: 32, seed: 23}
  - {batch: 65536, heads: 4, kv_heads: 4, q_len: 16, kv_len: 16, dim: 32, causal: true, dtype: fp16, seed: 24}
  - {batch: 65536, heads: 1, kv_heads: 1, q_len: 2, kv_len: 40, dim: 16, masking: mask, seed: 25}
  - {batch: 131071, heads: 2, kv_heads: 1, q_len: 7, kv_len: 11, dim: 16, masking: ragged, values: huge_hidden, seed: 26}

benchmarks:
  - {batch: 4, heads: 16, kv_heads: 16, q_len: 4096, kv_len: 4096, dim: 128, seed: 27}
  - {batch: 2, heads: 32, kv_heads: 8, q_len: 8192, kv_len: 8192, dim: 128, causal: true, seed: 28}
  - {batch: 16, heads: 32, kv_heads: 32, q_len: 1024, kv_len: 1024, dim: 64, seed: 29}
  - {batch: 8, heads: 16, kv_heads: 16, q_len: 2048, kv_len: 2048, dim: 64, masking: lengths, seed: 30}
  - {batch: 32, heads: 32, kv_heads: 8, q_len: 1, kv_len: 8192, dim: 128, masking: lengths, seed: 31}
  - {batch: 1, heads: 32, kv_heads: 8, q_len: 1, kv_len: 32768, dim: 128, seed: 32}
  - {batch: 65536, heads: 4, kv_heads: 4, q_len: 16, kv_len: 16, dim: 32, seed: 33}
  - {batch: 100000, heads: 4, kv_heads: 4, q_len: 24, kv_len: 24, dim: 32, masking: lengths, seed: 34}

sweep:
  - {values: peaked}
  - {values: rising, dtype: fp16}
  - {masking: ragged, values: huge_hidden}
  - {masking: mask, values: huge_hidden}
  - {masking: ragged, causal: true}
  - {values: cancelling}

cpu:
  tests:
    - {batch: 1, heads: 1, kv_heads: 1, q_len: 1, kv_len: 1, dim: 16, seed: 35}
    - {batch: 2, heads: 4, kv_heads: 2, q_len: 33, kv_len: 57, dim: 32, causal: true, seed: 36}
    - {batch: 2, heads: 2, kv_heads: 1, q_len: 57, kv_len: 33, dim: 16, causal: true, dtype: fp16, seed: 37}
    - {batch: 4, heads: 4, kv_heads: 2, q_len: 19, kv_len: 70, dim: 24, masking: ragged, values: huge_hidden, seed: 38}
    - {batch: 3, heads: 2, kv_heads: 2, q_len: 21, kv_len: 45, dim: 16, masking: mask, dtype: fp16, values: huge_hidden, seed: 39}
    - {batch: 3, heads: 2, kv_heads: 2, q_len: 40, kv_len: 40, dim: 16, causal: true, masking: ragged, dtype: fp32, seed: 40}
    - {batch: 2, heads: 2, kv_heads: 2, q_len: 30, kv_len: 90, dim: 32, values: peaked, seed: 41}
    - {batch: 2, heads: 4, kv_heads: 1, q_len: 1, kv_len: 300, dim: 32, dtype: fp32, values: rising, seed: 42}
    - {batch: 1, heads: 2, kv_heads: 1, q_len: 1, kv_len: 32768, dim: 16, values: cancelling, seed: 50}
    - {batch: 65535, heads: 1, kv_heads: 1, q_len: 2, kv_len: 3, dim: 4, dtype: fp32, seed: 43}
    - {batch: 65536, heads: 1, kv_heads: 1, q_len: 2, kv_len: 3, dim: 4, masking: mask, dtype: fp32, seed: 44}
    - {batch: 131071, heads: 1, kv_heads: 1, q_len: 1, kv_len: 3, dim: 4, masking: ragged, dtype: fp32, seed: 45}
  benchmarks:
    - {batch: 1, heads: 4, kv_heads: 2, q_len: 128, kv_len: 128, dim: 32, causal: true, seed: 46}
    - {batch: 4, heads: 4, kv_heads: 1, q_len: 1, kv_len: 512, dim: 32, masking: lengths, seed: 47}
    - {batch: 64, heads: 2, kv_heads: 2, q_len: 16, kv_len: 16, dim: 32, masking: lengths, seed: 48}
