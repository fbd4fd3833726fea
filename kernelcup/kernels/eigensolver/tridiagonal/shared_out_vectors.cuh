// The vector warps of shared_out.cu: they keep the panel, and turn products into the next column.
//
// A warp has one band in each pass, and a thread two of its rows (panel.cuh). All that involves the
// panel happens while the matrix warps multiply.
#pragma once
#include "shared_out_storage.cuh"
#include "stopwatch.cuh"
#include "warp.cuh"

// One matrix's results, indexed by the frame's rows.
struct Results {
  uint16_t* reflectors;
  float* taus;
  float* diagonal;
  float* offdiagonal;
  int padded;
};

struct VectorWarp {
  // In a message about the panel, lane (g, t) speaks of V (t even) or W, column g or g + 8. Column
  // 15 is never pending, so this lane carries the rest's square, or the head.
  static constexpr int SPARE_LANE = 30;

  Vectors& s;
  const Results out;
  uint4* const factors;
  const int rank;
  Stopwatch watch;
  const int warp = warp_index() % VECTOR_WARPS, lane = threadIdx.x % 32;
  const int row_in_band = lane % 4 * 16 + lane / 4, panel_column = lane / 4 + lane / 2 % 2 * 8;
  float column[PASSES][2], rest[PASSES][2];

  DEVICE int index(int pass) const { return pass * VECTOR_WARPS + warp; }
  DEVICE int band(int pass) const { return band_of(rank, index(pass)); }

  DEVICE void load(const uint4* packed, int k) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int tile = 4 * band(pass) + lane % 4;
      uint4 pairs = make_uint4(0, 0, 0, 0);
      if (tile >= k / 16) pairs = packed[packed_tile(4 * SIDE, tile, k / 16) + lane / 4 * 4];
      column[pass][0] = unpack_half2(pairs.x).x, column[pass][1] = unpack_half2(pairs.y).x;
    }
  }

  DEVICE void send_rest(int k) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int below = 64 * band(pass) + row_in_band - (k + 1);
      const uint32_t pair = pack_half2(below > 0 ? column[pass][0] : 0.f, below > -8 ? column[pass][1] : 0.f);
      rest[pass][0] = unpack_half2(pair).x, rest[pass][1] = unpack_half2(pair).y;
      if (band(pass) >= k / 64) store_apart(s.own_rest[index(pass)] + row_in_band, 16, pair);
    }
    __syncwarp();
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      if (band(pass) < k / 64) continue;
      const uint4 eight = reinterpret_cast<const uint4*>(s.own_rest[index(pass)])[lane % 8];
      uint4* const target = reinterpret_cast<uint4*>(s.rest + 64 * band(pass)) + lane % 8;
#pragma unroll
      for (int peer = 0; peer < CLUSTER; peer += 4)
        if (peer + lane / 8 < CLUSTER) store_async(target, peer + lane / 8, eight, &s.rest_arrived);
    }
    if (warp == VECTOR_WARPS - 1 && lane == 0) {
      s.unit[k % 64] = 0, s.unit[(k + 1) % 64] = HALF_ONE;
      mbarrier_arrive_expect_tx(&s.rest_arrived, (SIDE - k / 64) * 128);
      mbarrier_arrive_expect_tx(&s.dots_arrived, sizeof(s.dots) + sizeof(s.lead_row));
      mbarrier_arrive_expect_tx(&s.products_arrived,
                                bands_from(rank, (k + 1) / 64) * (sizeof(s.shares[0]) + sizeof(s.picked[0])) +
                                    sizeof(s.lead_shares) + sizeof(s.square_shares) + sizeof(s.corner));
    }
  }

  DEVICE void send_to_all(float* at, float value) const {
#pragma unroll
    for (int peer = 0; peer < CLUSTER; ++peer) store_async(at + lane, peer, value, &s.dots_arrived);
  }

  // This warp's share of [V W]ᵀ·rest, and row k + 1 of the panel if it has that.
  DEVICE void send_dots(int k) const {
    float v_dots[4] = {}, w_dots[4] = {}, square = 0.f;
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      if (band(pass) < k / 64) continue;
      square += rest[pass][0] * rest[pass][0] + rest[pass][1] * rest[pass][1];
      const int own = opaque(index(pass));
      uint32_t x[2][4];
      Tile v[4], w[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (i % 2 == 0) ldmatrix(x[i / 2], s.own_rest[own] + 16 * i + lane / 8 * 8);
        read_transposed(v[i], s.v[own][i]);
        read_transposed(w[i], s.w[own][i]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        mma_f16(v_dots, v[i], x[i / 2][i % 2 * 2], x[i / 2][i % 2 * 2 + 1]);
        mma_f16(w_dots, w[i], x[i / 2][i % 2 * 2], x[i / 2][i % 2 * 2 + 1]);
      }
      const int lead = k + 1 - 64 * band(pass);
      if (lead / 64 == 0 && lead >= 0) {
        const int place = place_in_band(lead);
        const float head = __shfl_sync(FULL_WARP, place < 32 ? column[pass][0] : column[pass][1], place % 32);
        const uint8_t* const tile = (lane % 2 ? s.w : s.v)[index(pass)][lead / 16];
        const uint16_t element = *reinterpret_cast<const uint16_t*>(tile + element_offset(lead % 16, panel_column));
        send_to_all(s.lead_row, lane == SPARE_LANE ? head : half_to_float(element));
      }
    }
    square = tensor_sum(square);
    const float of_v = lane & 2 ? v_dots[2] : v_dots[0], of_w = lane & 2 ? w_dots[2] : w_dots[0];
    send_to_all(s.dots[rank * VECTOR_WARPS + warp], lane == SPARE_LANE ? square : lane % 2 ? of_w : of_v);
  }

  // One warp turns the cluster's dots into the reflector and the panel's coefficients.
  DEVICE void form_reflector(int k) const {
    mbarrier_wait(&s.dots_arrived, k % 2);
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < CLUSTER * VECTOR_WARPS; ++i) sums[i % 4] += s.dots[i][lane];
    const float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    const float rest_square = __shfl_sync(FULL_WARP, sum, SPARE_LANE);
    const bool is_pending = panel_column < k % 16;
    const float dot = is_pending ? sum : 0.f, lead = is_pending ? s.lead_row[lane] : 0.f;
    const float other_dot = __shfl_xor_sync(FULL_WARP, dot, 1), other_lead = __shfl_xor_sync(FULL_WARP, lead, 1);
    const Reflector h = make_reflector<true>(s.lead_row[SPARE_LANE], rest_square);
    const float4 pending = make_float4(tensor_sum(dot * other_dot), tensor_sum(lead * other_dot),
                                       tensor_sum(lead * other_lead), 0.f);
    store_apart(s.coefficients.rows[0] + (lane % 2 ? 0 : 16) + panel_column, sizeof(s.coefficients.rows[0]),
                pack_half2(h.scale * dot + h.lead * lead, lead));
    if (lane == 0) s.reflector = h, s.pending = pending, s.fixed = fixed_point_for(rest_square);
    if (lane == 0 && rank == 0) out.taus[k] = h.tau, out.offdiagonal[k] = h.offdiagonal;
  }

  DEVICE void finish_column(int k, uint32_t (&v_pairs)[PASSES], uint32_t (&w_pairs)[PASSES]) {
    float pending[PASSES][4] = {};
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      if (band(pass) < (k + 1) / 64) continue;
      const int own = opaque(index(pass));
      Tile v[4], w[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) read_tile(v[i], s.v[own][i]), read_tile(w[i], s.w[own][i]);
      pending_updates(pending[pass], s.coefficients, v, w);
    }
    const Reflector h = s.reflector;
    const float4 of_panel = s.pending;
    const float per_product = approx_rcp(s.fixed.product), per_square = approx_rcp(s.fixed.square);
    const int* const lead_share = &s.lead_shares[lane % CLUSTER].x + place_in_band(k + 1) % 4;
    watch.lap(k / (FRAME / 16), 3);
    mbarrier_wait(&s.products_arrived, k % 2);
    watch.lap(k / (FRAME / 16), 4);

    int square = 0, products[PASSES][2] = {};
    float2 picked[PASSES];
#pragma unroll
    for (int i = 0; i < CLUSTER * MATRIX_WARPS; i += 32)
      square += i + lane < CLUSTER * MATRIX_WARPS ? s.square_shares[i + lane] : 0;
    const int lead = lane < CLUSTER ? *lead_share : 0;
    const float corner = s.corner;
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int own = min(index(pass), BANDS - 1);  // a dead band reads what it then drops
      picked[pass] = s.picked[own][lane];
#pragma unroll
      for (int i = 0; i < 2 * CLUSTER; ++i) products[pass][i % 2] += s.shares[own][i / 2][i % 2 * 32 + lane];
    }
    const RankTwo two = make_rank_two(h, __reduce_add_sync(FULL_WARP, square) * per_square - of_panel.x,
                                      __reduce_add_sync(FULL_WARP, lead) * per_product - of_panel.y,
                                      corner - of_panel.z);
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      RowStep rows[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float stored = half ? picked[pass].y : picked[pass].x;
        const float av = h.scale * per_product * products[pass][half] + h.lead * stored - pending[pass][2 * half];
        rows[half] = step_row(h, two, 64 * band(pass) + row_in_band + 8 * half - (k + 1),
                              h.scale * rest[pass][half], av, stored - pending[pass][2 * half + 1]);
        column[pass][half] = rows[half].next;
      }
      v_pairs[pass] = pack_half2(rows[0].v, rows[1].v), w_pairs[pass] = pack_half2(rows[0].w, rows[1].w);
    }
  }

  // Hands V and W to the cluster's matrix warps, and V to the caller.
  DEVICE void share_panel(int k) const {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      if (band(pass) < k / 64) continue;
      const int own = opaque(index(pass));
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        Tile tile;
        read_as_factor(tile, (i % 2 ? s.w : s.v)[own][i / 2]);
        negate(tile);
        factors[band(pass) * BAND_FACTOR_VECTORS + 32 * i + lane] = tile_vector(tile);
      }
    }
    cluster_arrive();
    const int first_piece = (FRAME - out.padded) / 8;
#pragma unroll 1
    for (int i = 0; i < 2 * PASSES; ++i) {
      const int own = band(i / 2);
      write_reflectors(out.reflectors + static_cast<int64_t>(k - 15) * out.padded, out.padded,
                       max(8 * own, first_piece), 8 * own + 8, i % 2, [&](int piece) {
                         return own < k / 64 ? nullptr : s.v[index(i / 2)][piece / 2 % 4] + piece % 2 * 128;
                       });
    }
    cluster_wait();
  }

  DEVICE void reduce(int start) {
    send_rest(start);
#pragma unroll 1
    for (int k = start; k < END; ++k) {
      assume_not_negative(k);
      const int period = k / (FRAME / 16);
      watch.lap(period, 5);
      send_dots(k);
#pragma unroll
      for (int i = 0; i < 2 * PASSES; ++i)
        if (64 * band(i / 2) + row_in_band + i % 2 * 8 == k) out.diagonal[k] = column[i / 2][i % 2];
      watch.lap(period, 0);
      if (warp == VECTOR_WARPS - 1) form_reflector(k);
      watch.lap(period, 1);
      meet();
      watch.lap(period, 2);
      uint32_t v_pairs[PASSES], w_pairs[PASSES];
      finish_column(k, v_pairs, w_pairs);
      if (k + 1 < END) send_rest(k + 1);
      watch.lap(period, 6);
#pragma unroll
      for (int pass = 0; pass < PASSES; ++pass) {
        if (band(pass) < k / 64) continue;
        const int at = element_offset(lane / 4, k % 16);
        store_apart(s.v[index(pass)][lane % 4] + at, 128, v_pairs[pass]);
        store_apart(s.w[index(pass)][lane % 4] + at, 128, w_pairs[pass]);
      }
      __syncwarp();
      if (k % 16 == 15) share_panel(k);
    }
  }
};
