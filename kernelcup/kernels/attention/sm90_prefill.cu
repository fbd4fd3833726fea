// Flash attention's forward pass for long query sequences, with TMA and wgmma (sm_90a).
//
//   q, k, v            in   tensor maps of [batch, q_len or kv_len, heads or heads / group, dim]
//   out                out  [batch, q_len, heads, dim], contiguous
//   mask_bits          in   see mask_bits.py, with its strides in words; read only if MASKED
//   lengths            in   [batch] keys of each element, or null
//   tile_counter       in   a zeroed counter for dynamic scheduling, or null for static
//   l2_heads           in   heads whose work is interleaved, few enough for L2 to hold their keys
//   scale              in   the logits' scale times log₂e
//
// The kernel is persistent and warp-specialised, with one block to an SM. A work tile is 128 query
// rows of one head. A producer warp schedules them, and feeds tiles of 128 keys through a pipeline
// by TMA. Each of two consumer warpgroups keeps its 64 rows of Q and of the output in registers. In
// one step it starts Q·Kᵀ for this tile and P·V for the one before, then runs the softmax while the
// tensor cores serve P·V and the other warpgroup. So a stage holds this step's K and the last
// step's V. The steps run on from one work tile into the next, which hides prologue and epilogue.
//
// The blocks of a cluster take work that shares its keys, and each multicasts a part of every tile:
// without that the kernel asks for nearly all of L2's bandwidth.
//
// Tiles are laid back from the last visible key, so the ragged tile is the first and hangs over the
// tensor's start, where TMA reads zeros. Nothing past a length is ever read.
//
// Defines: HEAD_DIM (64 or 128; TMA pads smaller heads), FP16, CAUSAL, MASKED, STAGES and CLUSTER.
#include "inputs.cuh"
#include "lengths.cuh"
#include "mma.cuh"
#include "registers.cuh"
#include "sm90_ptx.cuh"
#include "softmax.cuh"

constexpr int CONSUMERS = 2, ROWS = 64 * CONSUMERS, KEYS = 128;
constexpr int PANEL_COLUMNS = 64, ROW_BYTES = 128, PANELS = HEAD_DIM / PANEL_COLUMNS;
constexpr int PANEL_BYTES = KEYS * ROW_BYTES, TILE_BYTES = PANELS * PANEL_BYTES;
constexpr int WORK_SLOTS = 16;
enum NamedBarrier { VOTE_BARRIER = 1 };  // and the next: one for each consumer warpgroup
static_assert(STAGES + 2 <= WORK_SLOTS, "the producer can be STAGES + 1 work tiles ahead");

// Tells the compiler that a warp's lanes agree, so that loops and wgmma use uniform registers.
DEVICE int uniform(int value) { return __shfl_sync(FULL_WARP, value, 0); }

struct __align__(16) WorkTile {
  int batch;  // negative once the work has run out
  int head, first_row, key_end;

  DEVICE int tiles() const { return max(1, (key_end + KEYS - 1) / KEYS); }
  DEVICE int first_key() const { return MASKED ? 0 : key_end - tiles() * KEYS; }
};

struct Shared {
  uint8_t q[PANELS][ROWS * ROW_BYTES];
  struct {
    uint8_t k[TILE_BYTES], v[TILE_BYTES];
  } stages[STAGES];
  WorkTile work_tiles[WORK_SLOTS];
  uint64_t work_ready[WORK_SLOTS], full[STAGES], empty[STAGES], q_full, q_empty;

  DEVICE WorkTile work(int count) {
    mbarrier_wait(&work_ready[count % WORK_SLOTS], count / WORK_SLOTS % 2);
    const WorkTile read = work_tiles[count % WORK_SLOTS];
    return {uniform(read.batch), read.head, uniform(read.first_row), uniform(read.key_end)};
  }
};

struct PipelineState {
  int stage = 0, parity = 0;

  DEVICE void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

// See mask_bits.py. The strides are in words, and zero where elements or rows share their bits.
struct Mask {
  const uint32_t* bits;
  int64_t batch_stride;
  int row_stride;
};

struct Params {
  uint16_t* out;
  Mask mask;
  const int* lengths;
  int* tile_counter;
  int batch, q_len, kv_len, heads, group, dim;
  int l2_heads;
  float scale;
};

// Lane r gets the work tile of the cluster's block r. The blocks take neighbouring heads where
// those share their keys, and otherwise neighbouring rows.
DEVICE WorkTile work_at(const Params& p, int index, int lane) {
  const bool across_heads = p.group % CLUSTER == 0;
  const int head_step = across_heads ? CLUSTER : 1, row_step = across_heads ? ROWS : CLUSTER * ROWS;
  const int m_blocks = (p.q_len + row_step - 1) / row_step, units = p.batch * p.heads / head_step;
  if (index >= units * m_blocks) return {-1};

  const int l2_units = p.l2_heads / head_step;
  const int first_unit = index / (l2_units * m_blocks) * l2_units;
  const int width = min(l2_units, units - first_unit), within = index - first_unit * m_blocks;
  const int flat_head = (first_unit + within % width) * head_step;
  const int first_row = (m_blocks - 1 - within / width) * row_step;  // causal: the longest first

  WorkTile work{flat_head / p.heads, flat_head % p.heads, first_row, p.kv_len};
  if (p.lengths) {
    const Element element = by_falling_length(p.lengths, p.batch, p.kv_len, work.batch);
    work.batch = element.index, work.key_end = element.length;
  }
  if (CAUSAL) work.key_end = min(work.key_end, first_row + row_step);
  if (across_heads)
    work.head += lane;
  else
    work.first_row += lane * ROWS;
  return work;
}

DEVICE void load_tile(uint8_t* tile, const TensorMap& map, TileCoord at, uint64_t* barrier) {
  const int skipped = CLUSTER > 1 ? cluster_rank() * (KEYS / CLUSTER) : 0;
  at.row += skipped;
#pragma unroll
  for (int panel = 0; panel < PANELS; ++panel, at.column += PANEL_COLUMNS)
    tma_multicast<CLUSTER>(tile + panel * PANEL_BYTES + skipped * ROW_BYTES, map, at, barrier);
}

DEVICE void produce(Shared& shared, const Params& p, const TensorMap& q, const TensorMap& k,
                    const TensorMap& v) {
  const int lane = threadIdx.x % 32, clusters = gridDim.x / CLUSTER;
  const int cluster = blockIdx.x / CLUSTER;
  PipelineState pipeline;
  TileCoord previous{0, 0, 0, -1};

  auto fill_stage = [&](TileCoord keys) {
    uint64_t* full = &shared.full[pipeline.stage];
    mbarrier_wait(&shared.empty[pipeline.stage], pipeline.parity ^ 1);
    if (lane == 0) {
      mbarrier_arrive_expect_tx(full, ((keys.batch >= 0) + (previous.batch >= 0)) * TILE_BYTES);
      if (keys.batch >= 0) load_tile(shared.stages[pipeline.stage].k, k, keys, full);
      if (previous.batch >= 0) load_tile(shared.stages[pipeline.stage].v, v, previous, full);
    }
    __syncwarp();
    previous = keys;
    pipeline.advance();
  };

  for (int count = 0;; ++count) {
    const int slot = count % WORK_SLOTS;
    if (lane == 0) mbarrier_arrive_expect_tx(&shared.work_ready[slot], sizeof(WorkTile));
    if (cluster_rank() == 0) {
      // Static scheduling goes back and forth over the clusters, so that a falling cost evens out.
      int index = count * clusters + (count % 2 ? clusters - 1 - cluster : cluster);
      if (p.tile_counter && count > 0)
        index = clusters + uniform(lane ? 0 : atomicAdd(p.tile_counter, 1));
      const WorkTile chosen = work_at(p, index, lane);
      if (lane < CLUSTER)
        store_async(&shared.work_tiles[slot], lane, chosen, &shared.work_ready[slot]);
    }
    const WorkTile work = shared.work(count);
    if (work.batch < 0) break;

    mbarrier_wait(&shared.q_empty, count % 2 ^ 1);
    if (lane == 0) {
      mbarrier_arrive_expect_tx(&shared.q_full, sizeof(shared.q));
      for (int panel = 0; panel < PANELS; ++panel)
        tma_load_4d(shared.q[panel], q,
                    {panel * PANEL_COLUMNS, work.head, work.first_row, work.batch}, &shared.q_full);
    }
    const int kv_head = work.head / p.group;
    for (int key = work.first_key(), left = work.tiles(); left > 0; key += KEYS, --left)
      fill_stage({0, kv_head, key, work.batch});
  }
  fill_stage({0, 0, 0, -1});  // the last V
}

struct Consumer {
  Shared& shared;
  const Params& p;
  const int warp, lane = threadIdx.x % 32, warpgroup = warp / 4;
  PipelineState pipeline;
  Softmax softmax;
  uint32_t q[HEAD_DIM / 16][4], weights[KEYS / 16][4], mask_words[2];
  float scores[KEYS / 2], out[HEAD_DIM / 2];

  DEVICE Consumer(Shared& shared, const Params& p, int warp) : shared(shared), p(p), warp(warp) {}

  DEVICE int row(const WorkTile& work, int half) const {
    return work.first_row + 16 * warp + 8 * half + lane / 4;
  }

  DEVICE void load_q(int count) {
    mbarrier_wait(&shared.q_full, count % 2);
#pragma unroll
    for (int step = 0; step < HEAD_DIM / 16; ++step) {
      const int piece = (step % 4 * 2 + lane / 16) ^ (lane % 8);  // TMA's swizzle
      ldmatrix(q[step], &shared.q[step / 4][(16 * warp + lane % 16) * ROW_BYTES + 16 * piece]);
    }
  }

  // Only once a product has used Q. An arrival right behind the loads can overtake them, and TMA
  // writes the zeros of rows past the end at once, with no trip to memory.
  DEVICE void release_q() {
    if (lane == 0) mbarrier_arrive(&shared.q_empty);
  }

  DEVICE void start_scores() {
    const uint32_t k = shared_address(shared.stages[pipeline.stage].k);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < HEAD_DIM / 16; ++step) {
      const uint32_t offset = step / 4 * PANEL_BYTES + step % 4 * 32;
      wgmma<false>(scores, q[step], wgmma_descriptor(k, PANEL_BYTES) + offset / 16, step > 0);
    }
    wgmma_commit();
  }

  DEVICE void start_output() {
    const uint32_t v = shared_address(shared.stages[pipeline.stage].v);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < KEYS / 16; ++step)
      wgmma<true>(out, weights[step], wgmma_descriptor(v, PANEL_BYTES) + step * ROW_BYTES, true);
    wgmma_commit();
  }

  // Returns with the scores ready and P·V still under way.
  template <bool WITH_OUTPUT = true>
  DEVICE void start_step(const WorkTile& work, int key) {
    if (MASKED) {
      const uint32_t* words = p.mask.bits + work.batch * p.mask.batch_stride + key / KEYS * 4;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int64_t mask_row = min(row(work, half), p.q_len - 1);
        mask_words[half] = __ldg(words + mask_row * p.mask.row_stride + lane % 4);
      }
    }
    start_scores();
    if (WITH_OUTPUT) start_output();
    wgmma_wait<WITH_OUTPUT>(scores);
  }

  DEVICE void release_stage() {
    if (CLUSTER == 1 && lane == 0) mbarrier_arrive(&shared.empty[pipeline.stage]);
    if (CLUSTER > 1 && lane < CLUSTER) mbarrier_arrive_peer(&shared.empty[pipeline.stage], lane);
    pipeline.advance();
  }

  // Goes right after the exponentials: its branch keeps the wait for P·V from moving ahead of them.
  DEVICE void wait_for_next_stage() {
    PipelineState next = pipeline;
    next.advance();
    pin_registers(scores);
    mbarrier_wait(&shared.full[next.stage], next.parity);
    pin_registers(scores);
  }

  // Converts P to the operand of P·V. Returns false if it may have overflowed.
  DEVICE bool pack_weights() {
#pragma unroll
    for (int i = 0; i < KEYS / 4; ++i)
      weights[i / 4][i % 4] = pack_pair(scores[2 * i], scores[2 * i + 1]);
    pin_registers(weights);
    return softmax.add_up(scores);
  }

  // Whether all of the work tile's rows see every key of this tile.
  DEVICE bool all_visible(const WorkTile& work, int key) const {
    return !MASKED && key >= 0 && (!CAUSAL || key + KEYS <= work.first_row + 1);
  }

  DEVICE void apply_mask(const WorkTile& work, int key) {
    const int lane_key = key + lane % 4 * 2;
    if (CAUSAL && MASKED) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int columns = max(row(work, half) - lane_key + 1, 0);  // that are not in the future
        const int bits = columns / 8 * 2 + min(columns % 8, 2);
        if (bits < 32) mask_words[half] &= (1u << bits) - 1;
      }
    }
#pragma unroll
    for (int i = 0; i < KEYS / 2; ++i) {
      const int half = i / 2 % 2, column = i / 4 * 8 + i % 2;
      bool visible = MASKED ? mask_words[half] >> (i / 4 * 2 + i % 2) & 1 : column >= -lane_key;
      if (CAUSAL && !MASKED) visible &= column <= row(work, half) - lane_key;
      if (!visible) scores[i] = -INFINITY;
    }
  }

  DEVICE void restart_softmax(const WorkTile& work) {
    if (!all_visible(work, work.first_key())) apply_mask(work, work.first_key());
    float rescale[2];
    softmax = Softmax();
    softmax.update_max(scores, p.scale, rescale);
    softmax.exponentiate(scores, p.scale);
    wait_for_next_stage();
  }

  template <bool MASKING>
  DEVICE void later_step(const WorkTile& work, int key) {
    __builtin_assume(key > 0);
    start_step(work, key);
    if (MASKING) apply_mask(work, key);
    softmax.exponentiate(scores, p.scale);
    wait_for_next_stage();
    wgmma_wait<0>(out);
    const bool in_range = pack_weights();
    if (__builtin_expect(warpgroup_any(VOTE_BARRIER + warpgroup, !in_range), false)) {
      start_scores();
      wgmma_wait<0>(scores);
      if (MASKING) apply_mask(work, key);
      float rescale[2];
      softmax.update_max(scores, p.scale, rescale);
      softmax.exponentiate(scores, p.scale);
#pragma unroll
      for (int i = 0; i < HEAD_DIM / 2; ++i) out[i] *= rescale[i / 2 % 2];
      pack_weights();
    }
    release_stage();
    softmax.accept();
  }

  // Neighbouring lanes swap pairs, so that a row's four lanes write whole 32-byte sectors.
  DEVICE void store_output(const WorkTile& work, const float (&normaliser)[2]) {
    const bool odd = lane % 2;
    const int column = odd * 8 + lane % 4 / 2 * 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64_t token = int64_t(work.batch) * p.q_len + row(work, half);
      uint16_t* target = p.out + (token * p.heads + work.head) * p.dim + column;
      const float factor = normaliser[half];
#pragma unroll
      for (int step = 0; step < HEAD_DIM / 16; ++step) {
        const int i = 8 * step + 2 * half;
        const uint32_t left = pack_pair(out[i] * factor, out[i + 1] * factor);
        const uint32_t right = pack_pair(out[i + 4] * factor, out[i + 5] * factor);
        const uint32_t theirs = __shfl_xor_sync(FULL_WARP, odd ? left : right, 1);
        if (row(work, half) < p.q_len && 16 * step + column < p.dim)
          *reinterpret_cast<uint2*>(target + 16 * step) = {odd ? theirs : left,
                                                           odd ? right : theirs};
      }
    }
  }

  DEVICE void run() {
    WorkTile work = shared.work(0);  // the grid has no more clusters than work
    load_q(0);
    mbarrier_wait(&shared.full[0], 0);
    start_step<false>(work, work.first_key());
    release_q();
    restart_softmax(work);
    release_stage();

    for (int count = 1;; ++count) {
      pack_weights();
      softmax.accept();
#pragma unroll
      for (int i = 0; i < HEAD_DIM / 2; ++i) out[i] = 0;
      pin_registers(out);

      int key = work.first_key() + KEYS;
      for (; key < work.key_end && all_visible(work, key); key += KEYS)
        later_step<false>(work, key);
      if (CAUSAL || MASKED)
        for (; key < work.key_end; key += KEYS) later_step<true>(work, key);

      const WorkTile next = shared.work(count);
      if (next.batch < 0) break;
      load_q(count);
      const float normaliser[2] = {softmax.normaliser(0), softmax.normaliser(1)};
      start_step(next, next.first_key());
      release_q();
      restart_softmax(next);
      wgmma_wait<0>(out);
      release_stage();
      store_output(work, normaliser);
      work = next;
    }
    start_output();
    wgmma_wait<0>(out);
    store_output(work, {softmax.normaliser(0), softmax.normaliser(1)});
  }
};

constexpr int THREADS = 128 * (CONSUMERS + 1);

extern "C" __global__ __cluster_dims__(CLUSTER) __launch_bounds__(THREADS, 1) void prefill(
    const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
    const __grid_constant__ TensorMap v, uint16_t* out, const uint32_t* mask_bits,
    int64_t mask_batch_stride, int mask_row_stride, const int* lengths, int* tile_counter,
    int batch, int q_len, int kv_len, int heads, int group, int dim, int l2_heads, float scale) {
  extern __shared__ __align__(1024) uint8_t memory[];  // the swizzle repeats every 1024 bytes
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Mask mask{mask_bits, mask_batch_stride, mask_row_stride};
  const Params p{out,    mask,  lengths, tile_counter, batch,    q_len,
                 kv_len, heads, group,   dim,          l2_heads, scale};

  if (threadIdx.x == 0) {
    for (uint64_t& ready : shared.work_ready) mbarrier_init(&ready, 1);
    for (uint64_t& full : shared.full) mbarrier_init(&full, 1);
    for (uint64_t& empty : shared.empty) mbarrier_init(&empty, 4 * CONSUMERS * CLUSTER);
    mbarrier_init(&shared.q_full, 1);
    mbarrier_init(&shared.q_empty, 4 * CONSUMERS);
    mbarrier_init_fence();
  }
  cluster_sync();

  const int warp = uniform(threadIdx.x / 32);
  if (warp >= 4 * CONSUMERS) {
    lower_registers_to<40>();
    if (warp == 4 * CONSUMERS) produce(shared, p, q, k, v);
  } else {
    raise_registers_to<232>();
    Consumer(shared, p, warp).run();
  }
  if (CLUSTER > 1) {  // A peer may still be signalling our barriers.
    cluster_arrive_relaxed();
    cluster_wait();
  }
}
