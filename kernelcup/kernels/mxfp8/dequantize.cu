// Dequantises an operand for cuBLAS (sm_80).
//
//   values, scale  in   e4m3 [rows, k] and its swizzled scales
//   out            out  bf16 [rows, k]
//
// A block takes 8192 values of a row. A thread takes 8 at a time, so that a warp's loads and its
// stores are both contiguous, and has four loads in flight.
#include "format.cuh"

constexpr int THREADS = 256, ITEMS = 4;

extern "C" __global__ void __launch_bounds__(THREADS)
    dequantize(const uint2* values, const uint8_t* scale, uint4* out, int k) {
  const int pieces = k / 8, spans = ceil_div(pieces, THREADS * ITEMS), row = blockIdx.x / spans;
  const int first = blockIdx.x % spans * THREADS * ITEMS + threadIdx.x;
  values += int64_t(row) * pieces, out += int64_t(row) * pieces, scale += scale_row_offset(row, k);

  uint2 eight[ITEMS];
  uint32_t stored[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; i++) {
    const int piece = min(first + i * THREADS, pieces - 1);
    eight[i] = values[piece], stored[i] = scale[scale_block_offset(piece / 4)];
  }
#pragma unroll
  for (int i = 0; i < ITEMS; i++) {
    const uint32_t factor = scale_factor(stored[i]);
    if (first + i * THREADS < pieces)
      out[first + i * THREADS] =
          make_uint4(to_bf16(eight[i].x, 0, factor), to_bf16(eight[i].x, 1, factor),
                     to_bf16(eight[i].y, 0, factor), to_bf16(eight[i].y, 1, factor));
  }
}
