// Split-KV attention (flash decoding) for up to 16 queries to a key head, with mma.sync (sm_80).
//
//   q        in   [batch, q_len, kv_heads × group, dim], contiguous
//   k, v     in   [batch, kv_len, kv_heads, dim], with the same three strides, in elements
//   mask     in   [batch, q_len, kv_len] bytes, contiguous, or null
//   lengths  in   [batch] keys of each element, or null
//   target   out  if `splits` equals CLUSTER, the output, shaped as q; otherwise a Partial for each
//                 query vector and split, for combine.cu
//   scale    in   the logits' scale times log₂e
//
// `splits` blocks take one key head of one batch element. Their warps take tiles of 16 keys in
// turn, up to the element's length, each through a cp.async pipeline of its own, so the main loop
// has no barrier. The kernel is bound by memory: the products are mostly padding, and cost nothing.
// At the end a block combines its warps' results. Where the splits form one cluster, they combine
// theirs through distributed shared memory, which saves a launch.
//
// Defines: HEAD_DIM (64 or 128; smaller heads are padded), FP16, STAGES, WARPS and EVICT_FIRST (see
// DecodeConfig), and CLUSTER (1, or else `splits`, a power of two).
#include "cluster.cuh"
#include "inputs.cuh"
#include "lengths.cuh"
#include "mma.cuh"
#include "partial.cuh"
#include "streaming.cuh"
#include "warp.cuh"

#ifndef CLUSTER
#define CLUSTER 1
#endif

constexpr int ROWS = 16, KEYS = 16;
constexpr int CHUNKS = HEAD_DIM / 8;  // of 16 bytes in a key
constexpr int QUADS = HEAD_DIM / 4;   // of four floats in a result

union WarpMemory {
  struct {
    uint4 k[KEYS][CHUNKS], v[KEYS][CHUNKS];
  } stages[STAGES];
  Partial<QUADS> results[ROWS];
};

DEVICE void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  FP16 ? mma_f16(d, a, b0, b1) : mma_bf16(d, a, b0, b1);
}

extern "C" __global__ __launch_bounds__(32 * WARPS) void decode(
    const uint16_t* q, const uint16_t* k, const uint16_t* v, const uint8_t* mask,
    const int* lengths, void* target, int64_t batch_stride, int64_t key_stride, int64_t head_stride,
    int q_len, int kv_len, int kv_heads, int group, int dim, int causal, int splits, float scale) {
  DYNAMIC_SHARED(memory);
  WarpMemory* warps = reinterpret_cast<WarpMemory*>(memory);
  let_next_kernel_start();
  if constexpr (CLUSTER > 1) cluster_arrive_relaxed();

  // Neighbouring clusters take neighbouring heads, which lie in the same pages of memory.
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int kv_head = blockIdx.x / CLUSTER % kv_heads, place = blockIdx.x / kv_heads / splits;
  const int split = CLUSTER > 1 ? blockIdx.x % CLUSTER : blockIdx.x / kv_heads % splits;
  const int rows = q_len * group;
  const Element chosen =
      lengths ? by_falling_length(lengths, gridDim.x / kv_heads / splits, kv_len, place)
              : Element{place, kv_len};
  const int element = chosen.index, end = causal ? min(chosen.length, q_len) : chosen.length;
  auto vector_of = [&](int row) {
    const int64_t token = int64_t(element) * q_len + row / group;
    return (token * kv_heads + kv_head) * group + row % group;
  };

  const int key_step = splits * WARPS * KEYS;
  const int first_key = (split * WARPS + warp) * KEYS, chunk = lane % CHUNKS;
  const int64_t lane_offset = element * batch_stride + kv_head * head_stride + 8 * chunk;
  auto& stages = warps[warp].stages;
  auto fetch = [&](int stage, int tile_key) {
    if (tile_key < end) {
#pragma unroll
      for (int i = 0; i < KEYS * CHUNKS / 32; ++i) {
        const int key = i * (32 / CHUNKS) + lane / CHUNKS;
        const bool inside = tile_key + key < end && 8 * chunk < dim;
        const int64_t offset = inside ? lane_offset + (tile_key + key) * key_stride : 0;
        // The swizzle spreads ldmatrix's eight rows over all the banks.
        cp_async16_streaming(&stages[stage].k[key][chunk ^ key % 8], k + offset, inside);
        cp_async16_streaming(&stages[stage].v[key][chunk ^ key % 8], v + offset, inside);
      }
    }
    cp_async_commit();
  };
#pragma unroll
  for (int stage = 0; stage < STAGES; ++stage) fetch(stage, first_key + stage * key_step);

  uint32_t queries[HEAD_DIM / 16][4];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = lane / 4 + 8 * half;
    const uint32_t* pairs = reinterpret_cast<const uint32_t*>(q + vector_of(row) * dim) + lane % 4;
#pragma unroll
    for (int i = 0; i < CHUNKS; ++i)
      queries[i / 2][i % 2 * 2 + half] = row < rows && 8 * i < dim ? pairs[4 * i] : 0;
  }
  const int query[2] = {min(lane / 4 / group, q_len - 1), min((lane / 4 + 8) / group, q_len - 1)};

  SoftmaxStats stats[2];
  float result[CHUNKS][4] = {};
  for (int key = first_key, stage = 0; key < end; key += key_step, stage = (stage + 1) % STAGES) {
    bool visible[2][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = key + i / 4 * 8 + lane % 4 * 2 + i % 2, own_query = query[i / 2 % 2];
      bool seen = column < end && !(causal && column > own_query);
      if (mask && seen) seen = mask[(int64_t(element) * q_len + own_query) * kv_len + column];
      visible[i / 4][i % 4] = seen;
    }
    cp_async_wait<STAGES - 1>();
    __syncwarp();

    float scores[2][4] = {};
#pragma unroll
    for (int step = 0; step < HEAD_DIM / 16; ++step) {
      uint32_t b[4];
      ldmatrix(b, &stages[stage].k[lane / 16 * 8 + lane % 8][(2 * step + lane / 8 % 2) ^ lane % 8]);
      mma(scores[0], queries[step], b[0], b[1]);
      mma(scores[1], queries[step], b[2], b[3]);
    }

    uint32_t weights[4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float logits[4], row_max = stats[half].row_max;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int place = 2 * half + i % 2;
        logits[i] = visible[i / 2][place] ? scores[i / 2][place] * scale : -INFINITY;
        row_max = fmaxf(row_max, logits[i]);
      }
      row_max = warp_max<4>(row_max);
      const float rescale = approx_exp2(stats[half].row_max - row_max);
      stats[half] = {row_max, stats[half].row_sum * rescale};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float low = approx_exp2(logits[2 * i] - row_max);
        const float high = approx_exp2(logits[2 * i + 1] - row_max);
        stats[half].row_sum += low + high;
        weights[2 * i + half] = pack_pair(low, high);
      }
#pragma unroll
      for (int i = 0; i < 2 * CHUNKS; ++i) result[i / 2][2 * half + i % 2] *= rescale;
    }

#pragma unroll
    for (int step = 0; step < HEAD_DIM / 16; ++step) {
      uint32_t b[4];
      ldmatrix_trans(b, &stages[stage].v[lane % 16][(2 * step + lane / 16) ^ lane % 8]);
      mma(result[2 * step], weights, b[0], b[1]);
      mma(result[2 * step + 1], weights, b[2], b[3]);
    }
    __syncwarp();
    fetch(stage, key + STAGES * key_step);
  }

  // No copy is under way any more, so the pipeline's stages can hold the warp's result.
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = lane / 4 + 8 * half;
    const float row_sum = warp_sum<4>(stats[half].row_sum);
    if (row >= rows) continue;
    Partial<QUADS>& mine = warps[warp].results[row];
    if (lane % 4 == 0) mine.stats[0] = {stats[half].row_max, row_sum};
    float2* pairs = reinterpret_cast<float2*>(mine.values) + lane % 4;
#pragma unroll
    for (int i = 0; i < CHUNKS; ++i)
      pairs[4 * i] = make_float2(result[i][2 * half], result[i][2 * half + 1]);
  }
  __syncthreads();

  auto finish = [&](const Combined& combined, int row, int quad) {
    if (4 * quad >= dim) return;
    const float4 done = combined.normalised();
    static_cast<uint2*>(target)[vector_of(row) * (dim / 4) + quad] =
        make_uint2(pack_pair(done.x, done.y), pack_pair(done.z, done.w));
  };
  // Block r of a cluster receives, from every split, rows r, r + CLUSTER and so on.
  auto peer_results = reinterpret_cast<Partial<QUADS>(*)[CLUSTER]>(warps + WARPS);
  if constexpr (CLUSTER > 1) cluster_wait();  // for the peers to have started

  for (int piece = threadIdx.x; piece < rows * QUADS; piece += 32 * WARPS) {
    const int row = piece / QUADS, quad = piece % QUADS;
    const Combined combined =
        combine_all<WARPS>(quad, [&](int i) { return &warps[i].results[row]; });
    if constexpr (CLUSTER > 1)
      combined.store(*peer_pointer(&peer_results[row / CLUSTER][split], row % CLUSTER), quad);
    else if (splits > 1)
      combined.store(static_cast<Partial<QUADS>*>(target)[vector_of(row) * splits + split], quad);
    else
      finish(combined, row, quad);
  }

  if constexpr (CLUSTER > 1) {
    cluster_sync();
    for (int piece = threadIdx.x; piece / QUADS * CLUSTER + split < rows; piece += 32 * WARPS) {
      const int slot = piece / QUADS, quad = piece % QUADS;
      const Combined combined =
          combine_all<CLUSTER>(quad, [&](int i) { return &peer_results[slot][i]; });
      finish(combined, slot * CLUSTER + split, quad);
    }
  }
}
