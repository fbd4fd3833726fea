// Combines the partial results of split-KV attention (sm_80).
//
//   partials  in   [vectors, splits], where a vector is one query of one head
//   out       out  [vectors, dim]
//
// A block takes one vector. Each of its SLICES groups of threads takes every SLICES-th split, so
// that all the loads are under way at once.
//
// Defines: QUADS (a Partial's columns / 4), SLICES, LOADS (splits that a thread reads at once) and
// OUTPUT (0 for bf16, 1 for fp16, 2 for fp32).
#include "coherent.cuh"
#include "half.cuh"
#include "partial.cuh"

constexpr int THREADS = QUADS * SLICES;

DEVICE void store(void* out, int64_t index, float value) {
  if (OUTPUT == 0) static_cast<uint16_t*>(out)[index] = uint16_t(pack_bfloat2(value, 0));
  if (OUTPUT == 1) static_cast<uint16_t*>(out)[index] = float_to_half(value);
  if (OUTPUT == 2) static_cast<float*>(out)[index] = value;
}

extern "C" __global__ __launch_bounds__(THREADS) void combine(const Partial<QUADS>* partials,
                                                              void* out, int splits, int dim) {
  DYNAMIC_SHARED(memory);
  Partial<QUADS>* slices = reinterpret_cast<Partial<QUADS>*>(memory);
  const int quad = threadIdx.x % QUADS, slice = threadIdx.x / QUADS;
  const int64_t vector = blockIdx.x;

  wait_for_previous_kernel();

  Combined mine;
#pragma unroll 1
  for (int first = 0; first < splits; first += LOADS * SLICES) {
    float4 values[LOADS];
    float2 stats[LOADS];
    // Loading the last split again and giving it no weight keeps the loads free of branches.
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      const auto& part = partials[vector * splits + min(first + i * SLICES + slice, splits - 1)];
      values[i] = load_l2(&part.values[quad]);
      stats[i] = load_l2(reinterpret_cast<const float2*>(part.stats));
    }
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      const bool real = first + i * SLICES + slice < splits;
      mine.add(values[i], {real ? stats[i].x : -INFINITY, stats[i].y});
    }
  }
  mine.store(slices[slice], quad);
  __syncthreads();
  if (slice > 0) return;

  const float4 done = combine_all<SLICES>(quad, [&](int i) { return &slices[i]; }).normalised();
  const float columns[4] = {done.x, done.y, done.z, done.w};
#pragma unroll
  for (int i = 0; i < 4; ++i)
    if (4 * quad + i < dim) store(out, vector * dim + 4 * quad + i, columns[i]);
}
