// Split-key attention for up to 16 queries to a key head, in one launch and with no scratch memory.
//
// A cluster takes one key head of one batch element. Its warps take tiles of 16 keys in turn, up to
// the element's length, each through a private ring of asynchronous copies, so the main loop has no
// barrier. The kernel is bound by memory: the products are mostly padding, and cost nothing.
// At the end each block merges its warps' results, and sends each piece to the block of the cluster
// that owns it, which merges those.
//
// Defines: HEAD_DIM (64 or 128; smaller heads are padded), FP16, SPLITS (the cluster's size, a power
// of two) and the fields of DecodeTuning.
#include "cluster.cuh"
#include "half.cuh"
#include "mma.cuh"
#include "streaming.cuh"
#include "warp.cuh"

constexpr int ROWS = 16, KEYS = 16;
constexpr int CHUNKS = HEAD_DIM / 8;  // of 16 bytes in a key
constexpr int QUADS = HEAD_DIM / 4;   // of four floats in a result
constexpr float UNSET = -3e38f;       // finite, so that a row with no key yet is free of inf - inf

// A row's base-2 logit that its weights are relative to, and the sum of those weights.
struct __align__(8) Weight {
  float largest, total;
};

struct Shared {
  union {
    struct {
      uint4 k[KEYS][CHUNKS], v[KEYS][CHUNKS];
    } ring[STAGES];
    struct {
      float4 values[ROWS][QUADS];
      Weight weights[ROWS];
    } result;
  } warps[WARPS];
  float4 sent_values[ROWS * QUADS / SPLITS][SPLITS];
  Weight sent_weights[ROWS * QUADS / SPLITS][SPLITS];
};

DEVICE void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  FP16 ? mma_f16(d, a, b0, b1) : mma_bf16(d, a, b0, b1);
}

DEVICE uint32_t pack_pair(float low, float high) {
  return FP16 ? pack_half2(low, high) : pack_bfloat2(low, high);
}

// Joins COUNT partial results for the same four columns.
template <int COUNT, typename WeightAt, typename ValueAt>
DEVICE float4 merge(WeightAt weight_at, ValueAt value_at, Weight& merged) {
  merged = {UNSET, 0};
#pragma unroll
  for (int i = 0; i < COUNT; ++i) merged.largest = fmaxf(merged.largest, weight_at(i).largest);
  float4 sum = make_float4(0, 0, 0, 0);
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    const float shrink = approx_exp2(weight_at(i).largest - merged.largest);
    const float4 value = value_at(i);
    merged.total += weight_at(i).total * shrink;
    sum = make_float4(fmaf(value.x, shrink, sum.x), fmaf(value.y, shrink, sum.y),
                      fmaf(value.z, shrink, sum.z), fmaf(value.w, shrink, sum.w));
  }
  return sum;
}

// q, out and mask are contiguous. k and v share their strides, in elements.
extern "C" __global__ __launch_bounds__(32 * WARPS) void decode(
    const uint16_t* q, const uint16_t* k, const uint16_t* v, const uint8_t* mask,
    const int* lengths, uint16_t* out, int64_t batch_stride, int64_t key_stride,
    int64_t head_stride, int q_len, int kv_len, int kv_heads, int group, int dim, int causal,
    float scale) {
  DYNAMIC_SHARED(memory);
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (SPLITS > 1) cluster_arrive_relaxed();  // A peer must have started before we write to it.

  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, split = blockIdx.x % SPLITS;
  const int kv_head = blockIdx.x / SPLITS % kv_heads, element = blockIdx.x / SPLITS / kv_heads;
  const int rows = q_len * group;
  int end = lengths ? min(max(lengths[element], 0), kv_len) : kv_len;
  if (causal) end = min(end, q_len);
  auto row_offset = [&](int row) {
    const int64_t token = int64_t(element) * q_len + row / group;
    return ((token * kv_heads + kv_head) * group + row % group) * dim;
  };

  constexpr int KEY_STEP = SPLITS * WARPS * KEYS;
  const int first_key = (split * WARPS + warp) * KEYS, chunk = lane % CHUNKS;
  const int64_t lane_offset = element * batch_stride + kv_head * head_stride + 8 * chunk;
  auto& ring = shared.warps[warp].ring;
  auto fetch = [&](int stage, int tile_key) {
    if (tile_key < end) {
#pragma unroll
      for (int i = 0; i < KEYS * CHUNKS / 32; ++i) {
        const int key = i * (32 / CHUNKS) + lane / CHUNKS;
        const bool inside = tile_key + key < end && 8 * chunk < dim;
        const int64_t offset = inside ? lane_offset + (tile_key + key) * key_stride : 0;
        // The swizzle spreads ldmatrix's eight rows over all the banks.
        cp_async16_once(&ring[stage].k[key][chunk ^ key % 8], k + offset, inside);
        cp_async16_once(&ring[stage].v[key][chunk ^ key % 8], v + offset, inside);
      }
    }
    cp_async_commit();
  };
#pragma unroll
  for (int stage = 0; stage < STAGES; ++stage) fetch(stage, first_key + stage * KEY_STEP);

  uint32_t queries[HEAD_DIM / 16][4];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = lane / 4 + 8 * half;
    const uint32_t* pairs = reinterpret_cast<const uint32_t*>(q + row_offset(row)) + lane % 4;
#pragma unroll
    for (int i = 0; i < CHUNKS; ++i)
      queries[i / 2][i % 2 * 2 + half] = row < rows && 8 * i < dim ? pairs[4 * i] : 0;
  }
  const int query[2] = {min(lane / 4 / group, q_len - 1), min((lane / 4 + 8) / group, q_len - 1)};

  Weight weight[2] = {{UNSET, 0}, {UNSET, 0}};
  float result[CHUNKS][4] = {};
  for (int key = first_key, stage = 0; key < end; key += KEY_STEP, stage = (stage + 1) % STAGES) {
    bool visible[2][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = key + i / 4 * 8 + lane % 4 * 2 + i % 2, asker = query[i / 2 % 2];
      bool seen = column < end && !(causal && column > asker);
      if (mask && seen) seen = mask[(int64_t(element) * q_len + asker) * kv_len + column];
      visible[i / 4][i % 4] = seen;
    }
    cp_async_wait<STAGES - 1>();
    __syncwarp();

    float scores[2][4] = {};
#pragma unroll
    for (int step = 0; step < HEAD_DIM / 16; ++step) {
      uint32_t b[4];
      ldmatrix(b, &ring[stage].k[lane / 16 * 8 + lane % 8][(2 * step + lane / 8 % 2) ^ lane % 8]);
      mma(scores[0], queries[step], b[0], b[1]);
      mma(scores[1], queries[step], b[2], b[3]);
    }

    uint32_t weights[4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float logits[4], largest = weight[half].largest;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int place = 2 * half + i % 2;
        logits[i] = visible[i / 2][place] ? scores[i / 2][place] * scale : -INFINITY;
        largest = fmaxf(largest, logits[i]);
      }
      largest = warp_max<4>(largest);
      const float shrink = approx_exp2(weight[half].largest - largest);
      weight[half] = {largest, weight[half].total * shrink};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float low = approx_exp2(logits[2 * i] - largest);
        const float high = approx_exp2(logits[2 * i + 1] - largest);
        weight[half].total += low + high;
        weights[2 * i + half] = pack_pair(low, high);
      }
#pragma unroll
      for (int i = 0; i < 2 * CHUNKS; ++i) result[i / 2][2 * half + i % 2] *= shrink;
    }

#pragma unroll
    for (int step = 0; step < HEAD_DIM / 16; ++step) {
      uint32_t b[4];
      ldmatrix_trans(b, &ring[stage].v[lane % 16][(2 * step + lane / 16) ^ lane % 8]);
      mma(result[2 * step], weights, b[0], b[1]);
      mma(result[2 * step + 1], weights, b[2], b[3]);
    }
    __syncwarp();
    fetch(stage, key + STAGES * KEY_STEP);
  }

  // No copy is under way any more, so the ring can hold the warp's result.
  auto& mine = shared.warps[warp].result;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = lane / 4 + 8 * half;
    const float total = warp_sum<4>(weight[half].total);
    if (row >= rows) continue;
    if (lane % 4 == 0) mine.weights[row] = {weight[half].largest, total};
    float2* pairs = reinterpret_cast<float2*>(mine.values[row]) + lane % 4;
#pragma unroll
    for (int i = 0; i < CHUNKS; ++i)
      pairs[4 * i] = make_float2(result[i][2 * half], result[i][2 * half + 1]);
  }
  __syncthreads();

  auto store = [&](int piece, float4 sum, float total) {
    const float factor = total == 0 ? 0 : approx_rcp(total);
    if (piece % QUADS * 4 < dim)
      *reinterpret_cast<uint2*>(out + row_offset(piece / QUADS) + piece % QUADS * 4) = make_uint2(
          pack_pair(sum.x * factor, sum.y * factor), pack_pair(sum.z * factor, sum.w * factor));
  };
  if (SPLITS > 1) cluster_wait();
  for (int piece = threadIdx.x; piece < rows * QUADS; piece += 32 * WARPS) {
    const int row = piece / QUADS;
    Weight merged;
    const float4 sum =
        merge<WARPS>([&](int i) { return shared.warps[i].result.weights[row]; },
                     [&](int i) { return shared.warps[i].result.values[row][piece % QUADS]; }, merged);
    if (SPLITS == 1) {
      store(piece, sum, merged.total);
    } else {
      store_peer(&shared.sent_values[piece / SPLITS][split], piece % SPLITS, sum);
      store_peer(&shared.sent_weights[piece / SPLITS][split], piece % SPLITS, merged);
    }
  }
  if (SPLITS == 1) return;

  cluster_sync();
  for (int slot = threadIdx.x; slot < rows * QUADS / SPLITS; slot += 32 * WARPS) {
    Weight merged;
    const float4 sum = merge<SPLITS>([&](int i) { return shared.sent_weights[slot][i]; },
                                     [&](int i) { return shared.sent_values[slot][i]; }, merged);
    store(slot * SPLITS + split, sum, merged.total);
  }
}
