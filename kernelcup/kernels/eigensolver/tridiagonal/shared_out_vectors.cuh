// The vector warps of shared_out.cu: they exchange the sums, and turn them into the next column.
//
// A thread has two rows of each of its warp's bands (panel.cuh). From the matrix warps' last block
// to their next first one, everything waits for this code, so all else happens while they multiply.
#pragma once
#include "block_product.cuh"
#include "shared_out_panel.cuh"
#include "shared_out_teams.cuh"
#include "stopwatch.cuh"

// One matrix's results, indexed by the frame's rows.
struct Results {
  uint16_t* reflectors;
  float* taus;
  float* diagonal;
  float* offdiagonal;
  int padded;
};

struct VectorWarp {
  static constexpr int REFLECTOR_WARP = 3;               // It has the fewest live bands.
  static constexpr int BANDS_A_TRIP = 4 * VECTOR_WARPS;  // of sums: eight threads take one

  Vectors& s;
  const int team, rank, end;
  Mailboxes* const mailboxes;
  Stopwatch watch;
  const PanelBands panel{s, rank};
  const int warp = panel.warp;
  const uint32_t lane = panel.lane;
  float column[PASSES][2], rest[PASSES][2], units[PASSES];
  int below[PASSES];  // how far this thread's upper row is under row k + 1

  DEVICE void load(const uint4* packed, int k) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int tile = 4 * panel.band(pass) + lane % 4;
      uint4 pairs = make_uint4(0, 0, 0, 0);
      if (tile >= k / 16) pairs = packed[packed_tile(4 * SIDE, tile, k / 16) + lane / 4 * 4];
      column[pass][0] = unpack_half2(pairs.x).x, column[pass][1] = unpack_half2(pairs.y).x;
      below[pass] = kept(16 * tile + static_cast<int>(lane / 4) - (k + 1));
    }
  }

  // Every warp sends its bands' units, dead or not: so no message about column k can reach a thread
  // block before all of it is done with column k − 1.
  DEVICE void send_rest(int k) {
    assume_not_negative(k);
    uint32_t pairs[PASSES];
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const float top = below[pass] > 0 ? column[pass][0] : 0.f;
      const float bottom = below[pass] > -8 ? column[pass][1] : 0.f;
      const float2 scale = band_scale(fmaxf(fabsf(top), fabsf(bottom)));
      pairs[pass] = pack_half2(top * scale.x, bottom * scale.x), units[pass] = scale.y;
      store_apart(s.outgoing[panel.index(pass)] + lane % 4 * 16 + lane / 4, 16, pairs[pass]);
    }
    __syncwarp();
    uint4 eights[PASSES];
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) eights[pass] = panel.staged(pass);
    if (lane < CLUSTER) {
#pragma unroll
      for (int pass = 0; pass < PASSES; ++pass)
        store_async(&s.band_units[SIDE - 1 - panel.band(pass)], lane, units[pass], &s.rest_arrived);
    }
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      if (panel.band(pass) < k / 64) break;
      panel.send_to_all(s.bands[panel.band(pass)].rest, eights[pass], &s.rest_arrived);
    }
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const float2 sent = unpack_half2(pairs[pass]);
      rest[pass][0] = sent.x * units[pass], rest[pass][1] = sent.y * units[pass];
    }
  }

  DEVICE int summed_band(int ahead) const { return SIDE - 1 - ahead - 4 * warp - lane / 8; }
  DEVICE int4* sums_of(int band) const {
    return (int4*)moved(s.bands[0].sums, band * sizeof(Band)) + lane % 8;
  }

  DEVICE void clear_sums(int k) const {
#pragma unroll
    for (int ahead = 0; ahead < SIDE; ahead += BANDS_A_TRIP)
      if (const int band = summed_band(ahead); band >= k / 64)
        sums_of(band)[0] = sums_of(band)[8] = make_int4(0, 0, 0, 0);
    if (warp == 0 && lane == 0) s.square = 0;
  }

  // Once the matrix warps are done, live bands' sums go to their owners and the scalars to all.
  DEVICE void send_sums(uint32_t k) {
    const uint32_t lead = k + 1, place = place_in_band(lead);
    const int* const corner = (int*)&s.picked[own_index(lead / 64)][place % 32] + place / 32;
    const int* const scalar = kept(warp == SQUARE ? &s.square
                                   : warp == LEAD ? s.bands[lead / 64].sums + place
                                                  : corner);
    barrier_sync(2, THREADS);
    watch.lap(k / (FRAME / 16), 2);
#pragma unroll
    for (int ahead = 0; ahead < SIDE; ahead += 2 * BANDS_A_TRIP) {
      constexpr int COUNT = SIDE > BANDS_A_TRIP ? 2 : 1;
      int4 fours[COUNT][2];
#pragma unroll
      for (int i = 0; i < 2 * COUNT; ++i)
        fours[i / 2][i % 2] = sums_of(summed_band(ahead + i / 2 * BANDS_A_TRIP))[i % 2 * 8];
      if (ahead == 0 && warp < SCALARS && lane < CLUSTER)
        store_async(&s.scalars[warp][rank], lane, *scalar, &s.products_arrived);
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        const int band = summed_band(ahead + i * BANDS_A_TRIP);
        if (band < static_cast<int>(k / 64)) continue;
        int4* const target = (int4*)s.shares[own_index(band)][rank] + lane % 8;
        store_async(target, owner(band), fours[i][0], &s.products_arrived);
        store_async(target + 8, owner(band), fours[i][1], &s.products_arrived);
      }
    }
  }

  DEVICE Sums collect_sums(uint32_t k) {
    Sums sums = {};
    const int* const corner = &s.scalars[CORNER][owner((k + 1) / 64)];
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) sums.picked[pass] = s.picked[panel.index(pass)][lane];
    mbarrier_wait(&s.products_arrived, k % 2);
    watch.lap(k / (FRAME / 16), 4);
#pragma unroll
    for (int peer = 0; peer < CLUSTER; ++peer)
      sums.square += s.scalars[SQUARE][peer], sums.lead += s.scalars[LEAD][peer];
    sums.corner = __int_as_float(*corner);
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
#pragma unroll
      for (int peer = 0; peer < CLUSTER; ++peer) {
        sums.products[pass].x += s.shares[panel.index(pass)][peer][lane];
        sums.products[pass].y += s.shares[panel.index(pass)][peer][32 + lane];
      }
    }
    return sums;
  }

  DEVICE void start_column(uint32_t k) {
    clear_sums(k);
    mbarrier_arrive(&s.factors_set);
    float square = 0.f;
#pragma unroll
    for (const auto& pair : rest) square += pair[0] * pair[0] + pair[1] * pair[1];
    panel.send_dots(k, units, square);
    panel.send_lead_row(k, column);
#pragma unroll
    for (int i = 0; i < 2 * PASSES; ++i)
      if (below[i / 2] + i % 2 * 8 == -1) s.diagonal[k % 16] = column[i / 2][i % 2];
    watch.lap(k / (FRAME / 16), 0);
    if (warp == REFLECTOR_WARP) form_reflector(s, lane, k);
    if (warp == REFLECTOR_WARP - 1) {
      const int bytes = bands_from(rank, k / 64) * sizeof(s.shares[0]) + sizeof(s.scalars);
      mbarrier_wait(&s.rest_arrived, k % 2);
      if (lane == 0) mbarrier_arrive_expect_tx(&s.products_arrived, bytes);
      if (lane == 0 && k + 1 < end) expect_rest(s, k + 1);
    }
    watch.lap(k / (FRAME / 16), 1);
  }

  // Lane k % 16 keeps the reflector in `own`, until the panel's results are written together.
  DEVICE void finish_column(uint32_t k, Reflector& own) {
    send_sums(k);
    // While they travel, shared memory has nothing else to do.
    const Reflector h = s.reflector;
    const float per_product = approx_rcp(s.fixed.product), per_square = approx_rcp(s.fixed.square);
    float pending[PASSES][4];
    const float2 of_panel = panel.find_pending(pending);
    if (lane == k % 16) own.tau = h.tau, own.offdiagonal = h.offdiagonal;
    barrier_sync(1, 32 * VECTOR_WARPS);  // The sums may be cleared, and the scalars replaced.
    watch.lap(k / (FRAME / 16), 3);
    Sums sums = collect_sums(k);
    if constexpr (TEAMS > 1) add_other_teams(sums, mailboxes[warp], team, k);
    const RankTwo two =
        make_rank_two(h, sums.square * per_square, sums.lead * per_product, sums.corner, of_panel);
    uint32_t v[PASSES], w[PASSES];
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      RowStep rows[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float stored = half ? sums.picked[pass].y : sums.picked[pass].x;
        const int product = half ? sums.products[pass].y : sums.products[pass].x;
        const float av =
            h.scale * per_product * product + (h.lead * stored - pending[pass][2 * half]);
        rows[half] = step_row(h, two, below[pass] + 8 * half, h.scale * rest[pass][half], av,
                              stored - pending[pass][2 * half + 1]);
        column[pass][half] = rows[half].next;
      }
      v[pass] = pack_half2(rows[0].v, rows[1].v), w[pass] = pack_half2(rows[0].w, rows[1].w);
      --below[pass];
    }
    if (k + 1 < end) send_rest(k + 1);
    watch.lap(k / (FRAME / 16), 5);
    panel.store_column(k, v, w);
  }

  DEVICE void reduce(int start, uint4* factors, const Results& out) {
    if (warp == REFLECTOR_WARP && lane == 0) expect_rest(s, start);
    send_rest(start);
#pragma unroll 1
    for (int first = start; first < end; first += 16) {
      assume_not_negative(first);
      Reflector own;
#pragma unroll 1
      for (int k = first; k < first + 16; ++k) start_column(k), finish_column(k, own);
      panel.share_factors(factors, first / 64);
      // Once we have arrived, the warp with the next band may overwrite this.
      const float diagonal = s.diagonal[lane % 16];
      cluster_arrive();
      if (team == 0) {
        panel.write_out(out.reflectors + static_cast<int64_t>(first) * out.padded, out.padded,
                        first);
        if (lane < 16 && (panel.band(0) == first / 64 || panel.band(PASSES - 1) == first / 64)) {
          out.diagonal[first + lane] = diagonal;
          out.taus[first + lane] = own.tau, out.offdiagonal[first + lane] = own.offdiagonal;
        }
      }
      cluster_wait();
      watch.lap(first / (FRAME / 16), 6);
    }
  }
};
