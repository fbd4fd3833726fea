# What `kernelcup serve` hosts by default. docs/hosting.md describes the keys.
name: kernelcup
description: Four kernels to make faster than the vendor's libraries.
deadline: ""
hourly_limit: 30
allow_kernels: false

# With no `gpus`, a problem runs on whichever the server has.
problems:
  - directory: ../problems/eigh
  - directory: ../problems/sdpa
  - directory: ../problems/mxfp8_gemm
  - directory: ../problems/moe_align
