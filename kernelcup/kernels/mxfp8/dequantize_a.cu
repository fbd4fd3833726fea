// Dequantises the k-blocks of A that sm90_bf16_gemm.cu needs at once, and clears the counters by
// which that kernel shares out the others. A warp takes 8 rows of a k-block at a time.
//
//   a, a_scale  in   e4m3 [m, k] and its swizzled scales
//   tiles       out  the first `early` k-blocks in bf16, and the counters: see k_blocks.cuh
//   lossy       in   null, or requantize.cu's `flag_count` flags: run only if one is set
#include "k_blocks.cuh"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    dequantize_a(const uint8_t* a, const uint8_t* a_scale, uint8_t* tiles, int m, int k, int early,
                 const int* lossy, int flag_count) {
  let_next_kernel_start();
  if (lossy) {
    const bool is_lossy = any_lossy(lossy, flag_count);
    if (is_lossy || blockIdx.x == 0) wait_for_previous_kernel();  // so the kernels end in order
    if (!is_lossy) return;
  }
  const int thread = blockIdx.x * THREADS + threadIdx.x, threads = gridDim.x * THREADS;
  Piece<8> piece;
#pragma unroll 1
  for (int i = thread / 32; i < early * piece.IN_K_BLOCK; i += threads / 32) {
    piece.load(i, a, a_scale, m, k);
    piece.store(i, tiles);
  }

  const KBlocks k_blocks(m, k);
  if (early < k_blocks.count())
#pragma unroll 1
    for (int i = thread; i <= k_blocks.count(); i += threads) k_blocks.counters(tiles)[i] = 0;
}
