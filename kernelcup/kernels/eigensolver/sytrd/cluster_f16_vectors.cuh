// The vector warps of cluster_f16.cu: they exchange the symv's sums, and form v, w and the next
// column, as latrd does.
//
// A thread has two rows of each of its warp's block rows (panel.cuh). `finish_column` is the
// critical path, since the matrix warps idle during it. So all that can be is done in
// `start_column`, beside the symv.
#pragma once
#include "block_symv.cuh"
#include "cluster_f16_panel.cuh"
#include "cluster_f16_allreduce.cuh"
#include "cycle_counters.cuh"

// One matrix's results, indexed by the frame's rows.
struct Outputs {
  uint16_t* reflectors;
  float* taus;
  float* diagonal;
  float* offdiagonal;
  int padded;
};

struct VectorWarp {
  static constexpr int REFLECTOR_WARP = 3;                // It has the fewest live block rows.
  static constexpr int ROWS_PER_STEP = 4 * VECTOR_WARPS;  // of sums: eight threads take a block row

  VectorStorage& s;
  const int cluster, rank, end;
  ExchangeBuffer* const exchange;
  CycleCounters cycles;
  const PanelRows panel{s, rank};
  const int warp = panel.warp;
  const uint32_t lane = panel.lane;
  float column[ROWS_PER_WARP][2], tail[ROWS_PER_WARP][2], scales[ROWS_PER_WARP];
  int below[ROWS_PER_WARP];  // this thread's upper row, minus (k + 1)

  DEVICE void load(const uint4* packed, int k) {
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) {
      const int tile = 4 * panel.block_row(pass) + lane % 4;
      uint4 pairs = make_uint4(0, 0, 0, 0);
      if (tile >= k / 16) pairs = packed[packed_tile(4 * SIDE, tile, k / 16) + lane / 4 * 4];
      column[pass][0] = unpack_half2(pairs.x).x, column[pass][1] = unpack_half2(pairs.y).x;
      below[pass] = kept(16 * tile + static_cast<int>(lane / 4) - (k + 1));
    }
  }

  // The first exchange. Every warp sends its scales, even of dead rows. So no CTA's mbarrier can
  // complete for column k until every warp of the cluster is done with column k − 1.
  DEVICE void send_tail(int k) {
    assume_not_negative(k);
    uint32_t pairs[ROWS_PER_WARP];
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) {
      const float top = below[pass] > 0 ? column[pass][0] : 0.f;
      const float bottom = below[pass] > -8 ? column[pass][1] : 0.f;
      const float2 scale = block_row_scale(fmaxf(fabsf(top), fabsf(bottom)));
      pairs[pass] = pack_half2(top * scale.x, bottom * scale.x), scales[pass] = scale.y;
      store_strided(s.outgoing[panel.index(pass)] + lane % 4 * 16 + lane / 4, 16, pairs[pass]);
    }
    __syncwarp();
    uint4 chunks[ROWS_PER_WARP];
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) chunks[pass] = panel.staged(pass);
    if (lane < CLUSTER_SIZE) {
#pragma unroll
      for (int pass = 0; pass < ROWS_PER_WARP; ++pass)
        send(&s.tail_scales[SIDE - 1 - panel.block_row(pass)], lane, scales[pass], &s.tail_arrived);
    }
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) {
      if (panel.block_row(pass) < k / 64) break;
      panel.send_to_all(s.block_rows[panel.block_row(pass)].tail, chunks[pass], &s.tail_arrived);
    }
    finish_sending(&s.tail_arrived);
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) {
      const float2 sent = unpack_half2(pairs[pass]);
      tail[pass][0] = sent.x * scales[pass], tail[pass][1] = sent.y * scales[pass];
    }
  }

  DEVICE int summed_row(int ahead) const { return SIDE - 1 - ahead - 4 * warp - lane / 8; }
  DEVICE int4* sums_of(int block_row) const {
    if (SIDE < ROWS_PER_STEP) block_row = max(block_row, 0);
    return (int4*)byte_offset(s.block_rows[0].sums, block_row * sizeof(BlockRow)) + lane % 8;
  }

  DEVICE void clear_sums(int k) const {
#pragma unroll
    for (int ahead = 0; ahead < SIDE; ahead += ROWS_PER_STEP)
      if (const int block_row = summed_row(ahead); block_row >= k / 64)
        sums_of(block_row)[0] = sums_of(block_row)[8] = make_int4(0, 0, 0, 0);
    if (warp == 0 && lane == 0) s.square = 0;
  }

  // The second exchange: each live block row's sums go to its owner, and the scalars to every CTA.
  DEVICE void send_sums(uint32_t k) {
    const uint32_t lead = ALONE ? min(k + 1, FRAME - 1u) : k + 1, place = fragment_index(lead);
    const int* const next_diagonal =
        (int*)&s.next_column[own_index(lead / 64)][place % 32] + place / 32;
    const int* const scalar = kept(warp == SQUARE ? &s.square
                                   : warp == LEAD ? s.block_rows[lead / 64].sums + place
                                                  : next_diagonal);
    barrier_sync(SYMV_DONE, THREADS);
    cycles.mark(k / (FRAME / 16), 2);
#pragma unroll
    for (int ahead = 0; ahead < SIDE; ahead += 2 * ROWS_PER_STEP) {
      constexpr int COUNT = SIDE > ROWS_PER_STEP ? 2 : 1;
      int4 chunks[COUNT][2];
#pragma unroll
      for (int i = 0; i < 2 * COUNT; ++i)
        chunks[i / 2][i % 2] = sums_of(summed_row(ahead + i / 2 * ROWS_PER_STEP))[i % 2 * 8];
      if (ahead == 0 && warp < SCALARS && lane < CLUSTER_SIZE)
        send(&s.scalars[warp][rank], lane, *scalar, &s.products_arrived);
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        const int block_row = summed_row(ahead + i * ROWS_PER_STEP);
        if (block_row < static_cast<int>(k / 64)) continue;
        int4* const target = (int4*)s.partials[own_index(block_row)][rank] + lane % 8;
        send(target, owner(block_row), chunks[i][0], &s.products_arrived);
        send(target + 8, owner(block_row), chunks[i][1], &s.products_arrived);
      }
    }
    finish_sending(&s.products_arrived);
  }

  DEVICE Sums collect_sums(uint32_t k) {
    Sums sums = {};
    const int* const next_diagonal = &s.scalars[NEXT_DIAGONAL][owner((k + 1) / 64)];
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass)
      sums.next_column[pass] = s.next_column[panel.index(pass)][lane];
    mbarrier_wait(&s.products_arrived, k % 2);
    cycles.mark(k / (FRAME / 16), 4);
#pragma unroll
    for (int peer = 0; peer < CLUSTER_SIZE; ++peer)
      sums.square += s.scalars[SQUARE][peer], sums.lead += s.scalars[LEAD][peer];
    sums.next_diagonal = __int_as_float(*next_diagonal);
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) {
#pragma unroll
      for (int peer = 0; peer < CLUSTER_SIZE; ++peer) {
        sums.products[pass].x += s.partials[panel.index(pass)][peer][lane];
        sums.products[pass].y += s.partials[panel.index(pass)][peer][32 + lane];
      }
    }
    return sums;
  }

  DEVICE void start_column(uint32_t k) {
    clear_sums(k);
    mbarrier_arrive(&s.fixed_point_ready);
    float square = 0.f;
#pragma unroll
    for (const auto& pair : tail) square += pair[0] * pair[0] + pair[1] * pair[1];
    panel.send_dots(k, scales, square);
    panel.send_lead_row(k, column);
    finish_sending(&s.dots_arrived[k % 2]);
#pragma unroll
    for (int i = 0; i < 2 * ROWS_PER_WARP; ++i)
      if (below[i / 2] + i % 2 * 8 == -1) s.diagonal[k % 16] = column[i / 2][i % 2];
    cycles.mark(k / (FRAME / 16), 0);
    if (warp == REFLECTOR_WARP) form_reflector(s, lane, k);
    if (warp == REFLECTOR_WARP - 1) {
      const int bytes = own_rows_from(rank, k / 64) * sizeof(s.partials[0]) + sizeof(s.scalars);
      mbarrier_wait(&s.tail_arrived, k % 2);
      if (lane == 0) expect_bytes(&s.products_arrived, bytes);
      if (lane == 0 && k + 1 < end) expect_tail(s, k + 1);
    }
    cycles.mark(k / (FRAME / 16), 1);
  }

  // Lane k % 16 keeps the reflector in `own`, until the panel's results are written together.
  DEVICE void finish_column(uint32_t k, Reflector& own) {
    send_sums(k);
    // The pending updates are read from shared memory while the sums are in flight.
    const Reflector h = s.reflector;
    const float per_product = approx_rcp(s.fixed.product), per_square = approx_rcp(s.fixed.square);
    float pending[ROWS_PER_WARP][4];
    const float2 of_panel = panel.find_pending(pending);
    if (lane == k % 16) own.tau = h.tau, own.offdiagonal = h.offdiagonal;
    // After this the sums may be cleared, and the scalars replaced.
    barrier_sync(SUMS_SENT, 32 * VECTOR_WARPS);
    cycles.mark(k / (FRAME / 16), 3);
    Sums sums = collect_sums(k);
    if constexpr (CLUSTERS > 1) allreduce_over_clusters(sums, exchange[warp], cluster, k);
    const Rank2Update update = make_rank2_update(
        h, sums.square * per_square, sums.lead * per_product, sums.next_diagonal, of_panel);
    uint32_t v[ROWS_PER_WARP], w[ROWS_PER_WARP];
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) {
      RowStep rows[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float stored = half ? sums.next_column[pass].y : sums.next_column[pass].x;
        const int product = half ? sums.products[pass].y : sums.products[pass].x;
        const float av =
            h.scale * per_product * product + (h.lead * stored - pending[pass][2 * half]);
        rows[half] = step_row(h, update, below[pass] + 8 * half, h.scale * tail[pass][half], av,
                              stored - pending[pass][2 * half + 1]);
        column[pass][half] = rows[half].next;
      }
      v[pass] = pack_half2(rows[0].v, rows[1].v), w[pass] = pack_half2(rows[0].w, rows[1].w);
      --below[pass];
    }
    if (k + 1 < end) send_tail(k + 1);
    cycles.mark(k / (FRAME / 16), 5);
    panel.store_column(k, v, w);
  }

  DEVICE void reduce(int start, uint4* panel_fragments, const Outputs& out) {
    if (warp == REFLECTOR_WARP && lane == 0) expect_tail(s, start);
    send_tail(start);
#pragma unroll 1
    for (int first = start; first < end; first += 16) {
      assume_not_negative(first);
      Reflector own;
#pragma unroll 1
      for (int k = first; k < first + 16; ++k) start_column(k), finish_column(k, own);
      panel.publish_fragments(panel_fragments, first / 64);
      // Read before the barrier: after it, the owner of the next block row may overwrite it.
      const float diagonal = s.diagonal[lane % 16];
      arrive_with_all();
      if (cluster == 0) {
        panel.write_out(out.reflectors + static_cast<int64_t>(first) * out.padded, out.padded,
                        first);
        if (lane < 16 && panel.has_block_row(first / 64)) {
          out.diagonal[first + lane] = diagonal;
          out.taus[first + lane] = own.tau, out.offdiagonal[first + lane] = own.offdiagonal;
        }
      }
      wait_for_all();
      cycles.mark(first / (FRAME / 16), 6);
    }
  }
};
