// A vector warp's rows of the panel [V W] in cluster_f16.cu, and its products with them.
#pragma once
#include "cluster_f16_scalars.cuh"

// Dead block rows take part where that is cheaper than a branch: they are finite, and are
// multiplied by zeros.
struct PanelRows {
  VectorStorage& s;
  const int rank;
  const int warp = warp_index() % VECTOR_WARPS;
  const uint32_t lane = kept(threadIdx.x % 32);
  // This lane's rows for ldmatrix in the warp's first tile of V.
  const uint8_t* const rows = kept(s.v[warp][0] + lane_offset());
  const uint8_t* const swapped_rows = kept(s.v[warp][0] + swapped_lane_offset());

  DEVICE int index(int pass) const { return pass * VECTOR_WARPS + warp; }
  DEVICE int block_row(int pass) const { return block_row_of(rank, index(pass)); }

  DEVICE bool has_block_row(int wanted) const {
    bool found = false;
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) found |= block_row(pass) == wanted;
    return found;
  }

  // From the warp's first tile of V to tile i of a pass.
  DEVICE static constexpr int offset(int pass, int i, bool of_w) {
    return (pass * VECTOR_WARPS * 4 + i) * PANEL_TILE_BYTES + of_w * sizeof(VectorStorage::v);
  }

  // A 128-byte broadcast is staged in `outgoing`, so that one st.async of a warp serves four peers.
  DEVICE uint4 staged(int pass) const { return ((const uint4*)s.outgoing[index(pass)])[lane % 8]; }

  DEVICE void send_to_all(void* at, uint4 piece, uint64_t* arrived) const {
#pragma unroll
    for (int first = 0; first < CLUSTER_SIZE; first += 4)
      if (first + 4 <= CLUSTER_SIZE || first + lane / 8 < CLUSTER_SIZE)
        send(static_cast<uint4*>(at) + lane % 8, first + lane / 8, piece, arrived);
  }

  DEVICE void send_to_all(uint32_t k, float* at, float value) const {
    __syncwarp();
    reinterpret_cast<float*>(s.outgoing[warp])[lane] = value;
    __syncwarp();
    send_to_all(at, staged(0), &s.dots_arrived[k % 2]);
  }

  // Row k + 1 of the panel and of the column, from the warp that has it.
  DEVICE void send_lead_row(uint32_t k, const float (&column)[ROWS_PER_WARP][2]) const {
    const uint32_t lead = k + 1, own = own_index(lead / 64), place = fragment_index(lead);
    int its_pass = 0;
    float top = column[0][0], bottom = column[0][1];
#pragma unroll
    for (int pass = 1; pass < ROWS_PER_WARP; ++pass)
      if (own >= pass * VECTOR_WARPS)
        its_pass = pass, top = column[pass][0], bottom = column[pass][1];
    if (block_row(its_pass) != lead / 64) return;
    const float alpha = __shfl_sync(FULL_WARP, place < 32 ? top : bottom, place % 32);
    const uint8_t* const tile = (lane % 2 ? s.w : s.v)[own][lead / 16 % 4];
    const uint16_t element =
        *reinterpret_cast<const uint16_t*>(tile + element_offset(lead % 16, panel_column(lane)));
    send_to_all(k, s.dots[k % 2].lead_row, lane == SPARE_LANE ? alpha : half_to_float(element));
  }

  // Broadcasts this warp's part of [V W]ᵀ·tail, and of ‖tail‖².
  DEVICE void send_dots(uint32_t k, const float (&scales)[ROWS_PER_WARP], float square) const {
    float dot = 0.f;
    square = tensor_sum(square);
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) {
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
      dot += scales[pass] * select_in_quad(lane, sums[0][0], sums[1][0], sums[0][2], sums[1][2]);
    }
    send_to_all(k, s.dots[k % 2].partials[rank * VECTOR_WARPS + warp],
                lane == SPARE_LANE ? square : dot);
  }

  // As `pending_updates`, for each pass, and `pending_scalars`.
  DEVICE float2 find_pending(float (&pending)[ROWS_PER_WARP][4]) const {
    uint32_t left[4], right[4];
    ldmatrix(right, s.coefficients.rows[0] + right_coefficients(lane));
    ldmatrix(left, s.coefficients.rows[0] + left_coefficients(lane));
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) {
      Tile v[4], w[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) ldmatrix_trans(v[i], rows + offset(pass, i, false));
#pragma unroll
      for (int i = 0; i < 4; ++i) ldmatrix_trans(w[i], rows + offset(pass, i, true));
      pending_updates(pending[pass], right, v, w, lane);
    }
    return pending_scalars(left, right);
  }

  DEVICE void store_column(uint32_t k, const uint32_t (&v)[ROWS_PER_WARP],
                           const uint32_t (&w)[ROWS_PER_WARP]) const {
    uint8_t* const at = s.v[warp][lane % 4] + element_offset(lane / 4, k % 16);
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) {
      store_strided(at + offset(pass, 0, false), 128, v[pass]);
      store_strided(at + offset(pass, 0, true), 128, w[pass]);
    }
    __syncwarp();
  }

  // Writes −V and −W from block row `first` on to global memory, as B fragments for the syr2k.
  DEVICE void publish_fragments(uint4* panel_fragments, int first) const {
#pragma unroll
    for (int pass = 0; pass < ROWS_PER_WARP; ++pass) {
      if (block_row(pass) < first) break;
      uint4* const target =
          opaque(panel_fragments + kept(block_row(pass) * ROW_FRAGMENT_UINT4S + lane));
      Tile tiles[8];
#pragma unroll
      for (int i = 0; i < 8; ++i)
        ldmatrix_trans(tiles[i], swapped_rows + offset(pass, i / 2, i % 2));
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        negate(tiles[i]);
        target[32 * i] = as_uint4(tiles[i]);
      }
    }
  }

  // Copies V to the sixteen rows at `reflectors`, which are indexed by the frame's rows.
  DEVICE void write_out(uint16_t* reflectors, int padded, int first_row) const {
    const int frame_offset = FRAME - padded,
              first_column = frame_offset + first_column_read(first_row - frame_offset);
#pragma unroll 1
    for (int i = 0; i < 2 * ROWS_PER_WARP; ++i) {
      const int own = block_row(i / 2);
      write_reflectors(
          reflectors, padded, max(8 * own, first_column / 8), 8 * own + 8, i % 2,
          [&](int piece) { return s.v[index(i / 2)][piece / 2 % 4] + piece % 2 * 128; });
    }
    if (ALONE && warp < 2)  // The matrix may be larger than the frame.
      write_reflectors(reflectors, padded, first_column / 8, 0, warp, [](int) { return nullptr; });
  }
};
