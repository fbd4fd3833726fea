// A vector warp's bands of the panel, in shared_out.cu, and its products with them.
#pragma once
#include "shared_out_scalars.cuh"

// The warp has one band in each pass. Dead ones take part where that is cheaper than a branch: they
// are finite, and meet only zeros.
struct PanelBands {
  Vectors& s;
  const int rank;
  const int warp = warp_index() % VECTOR_WARPS;
  const uint32_t lane = kept(threadIdx.x % 32);
  // This lane's rows for ldmatrix in the warp's first tile of V.
  const uint8_t* const rows = kept(s.v[warp][0] + lane_offset());
  const uint8_t* const swapped_rows = kept(s.v[warp][0] + swapped_lane_offset());

  DEVICE int index(int pass) const { return pass * VECTOR_WARPS + warp; }
  DEVICE int band(int pass) const { return band_of(rank, index(pass)); }

  // From the warp's first tile of V to tile i of a pass.
  DEVICE static constexpr int offset(int pass, int i, bool of_w) {
    return (pass * VECTOR_WARPS * 4 + i) * PANEL_TILE_BYTES + of_w * sizeof(Vectors::v);
  }

  // 128 bytes leave through `Vectors::outgoing`, so that one instruction serves four peers.
  DEVICE uint4 staged(int pass) const { return ((const uint4*)s.outgoing[index(pass)])[lane % 8]; }

  DEVICE void send_to_all(void* at, uint4 piece, uint64_t* arrived) const {
#pragma unroll
    for (int first = 0; first < CLUSTER; first += 4)
      if (first + 4 <= CLUSTER || first + lane / 8 < CLUSTER)
        store_async(static_cast<uint4*>(at) + lane % 8, first + lane / 8, piece, arrived);
  }

  DEVICE void send_to_all(uint32_t k, float* at, float value) const {
    __syncwarp();
    reinterpret_cast<float*>(s.outgoing[warp])[lane] = value;
    __syncwarp();
    send_to_all(at, staged(0), &s.dots_arrived[k % 2]);
  }

  // Row k + 1 of the panel and of the column, from the warp that has it.
  DEVICE void send_lead_row(uint32_t k, const float (&column)[PASSES][2]) const {
    const uint32_t lead = k + 1, own = own_index(lead / 64), place = place_in_band(lead);
    const bool late = own >= VECTOR_WARPS;
    if (band(late ? PASSES - 1 : 0) != lead / 64) return;
    const float top = late ? column[PASSES - 1][0] : column[0][0],
                bottom = late ? column[PASSES - 1][1] : column[0][1];
    const float head = __shfl_sync(FULL_WARP, place < 32 ? top : bottom, place % 32);
    const uint8_t* const tile = (lane % 2 ? s.w : s.v)[own][lead / 16 % 4];
    const uint16_t element =
        *reinterpret_cast<const uint16_t*>(tile + element_offset(lead % 16, panel_column(lane)));
    send_to_all(k, s.dots[k % 2].lead_row, lane == SPARE_LANE ? head : half_to_float(element));
  }

  // This warp's share of [V W]ᵀ·rest, and of the rest's square.
  DEVICE void send_dots(uint32_t k, const float (&units)[PASSES], float square) const {
    float dot = 0.f;
    square = tensor_sum(square);
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      float sums[2][4] = {};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t x[4];
        Tile tiles[4];
        ldmatrix(x, s.outgoing[index(pass)] + 32 * half + lane / 8 * 8);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          ldmatrix(tiles[i], swapped_rows + offset(pass, 2 * half + i / 2, i % 2));
#pragma unroll
        for (int i = 0; i < 4; ++i) mma_f16(sums[i % 2], tiles[i], x[i / 2 * 2], x[i / 2 * 2 + 1]);
      }
      dot += units[pass] * of_quad(lane, sums[0][0], sums[1][0], sums[0][2], sums[1][2]);
    }
    send_to_all(k, s.dots[k % 2].shares[rank * VECTOR_WARPS + warp],
                lane == SPARE_LANE ? square : dot);
  }

  // As `pending_updates`, for each pass, and `pending_scalars`.
  DEVICE float2 find_pending(float (&pending)[PASSES][4]) const {
    uint32_t left[4], right[4];
    ldmatrix(right, s.coefficients.rows[0] + right_coefficients(lane));
    ldmatrix(left, s.coefficients.rows[0] + left_coefficients(lane));
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      Tile v[4], w[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) ldmatrix_trans(v[i], rows + offset(pass, i, false));
#pragma unroll
      for (int i = 0; i < 4; ++i) ldmatrix_trans(w[i], rows + offset(pass, i, true));
      pending_updates(pending[pass], right, v, w, lane);
    }
    return pending_scalars(left, right);
  }

  DEVICE void store_column(uint32_t k, const uint32_t (&v)[PASSES],
                           const uint32_t (&w)[PASSES]) const {
    uint8_t* const at = s.v[warp][lane % 4] + element_offset(lane / 4, k % 16);
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      store_apart(at + offset(pass, 0, false), 128, v[pass]);
      store_apart(at + offset(pass, 0, true), 128, w[pass]);
    }
    __syncwarp();
  }

  // Hands −V and −W from band `first` on to the cluster's matrix warps.
  DEVICE void share_factors(uint4* factors, int first) const {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      if (band(pass) < first) break;
      uint4* const target = opaque(factors + kept(band(pass) * BAND_FACTOR_VECTORS + lane));
      Tile tiles[8];
#pragma unroll
      for (int i = 0; i < 8; ++i)
        ldmatrix_trans(tiles[i], swapped_rows + offset(pass, i / 2, i % 2));
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        negate(tiles[i]);
        target[32 * i] = tile_vector(tiles[i]);
      }
    }
  }

  // Copies V to the sixteen rows at `reflectors`, which are indexed by the frame's rows.
  DEVICE void write_out(uint16_t* reflectors, int padded, int first_row) const {
    const int outside = FRAME - padded,
              first_column = outside + first_column_read(first_row - outside);
#pragma unroll 1
    for (int i = 0; i < 2 * PASSES; ++i) {
      const int own = band(i / 2);
      write_reflectors(
          reflectors, padded, max(8 * own, first_column / 8), 8 * own + 8, i % 2,
          [&](int piece) { return s.v[index(i / 2)][piece / 2 % 4] + piece % 2 * 128; });
    }
  }
};
