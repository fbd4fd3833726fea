// The warps of block_f16.cu that work beside the row warps' products: two multiply the column by
// the panel, and one forms the reflector.
#pragma once
#include "block_f16_storage.cuh"
#include "cycle_counters.cuh"

DEVICE void set_basis(SharedStorage& s, uint32_t row, uint16_t value) {
  if (row < 16 * TILES)
    reinterpret_cast<uint16_t*>(s.operands[1] + vector_offset(row / 16))[row % 16] = value;
}

// Dot warp `part` has the panel's columns 8·part to 8·part + 7, one for each quad.
struct DotWarp {
  SharedStorage& s;
  const int part;
  CycleCounters cycles;

  // [V W]ᵀ times both operands. The code is straight from tile FIRST on, and reads two pairs of
  // tiles ahead. Any dead tiles there meet zeros in the operands.
  template <int FIRST>
  DEVICE static void multiply(float (&dots)[2][4], const uint8_t* rows, const uint8_t* operands) {
    constexpr int AHEAD = 2;
    uint32_t b[AHEAD + 1][4];
    Tile a[AHEAD + 1][2];
#pragma unroll
    for (int pair = FIRST / 2; pair < TILES / 2 + AHEAD; ++pair) {
      const int filling = pair % (AHEAD + 1), full = (pair + 1) % (AHEAD + 1);
      if (pair < TILES / 2) {
        ldmatrix(b[filling], operands + vector_offset(2 * pair));
        ldmatrix(a[filling][0], rows + row_offset(2 * pair));
        ldmatrix(a[filling][1], rows + row_offset(2 * pair + 1));
      }
      if (pair < FIRST / 2 + AHEAD) continue;
      mma_f16(dots[0], a[full][0], b[full][0], b[full][1]);
      mma_f16(dots[1], a[full][1], b[full][2], b[full][3]);
    }
  }

  template <int FIRST>
  DEVICE void reduce_panel(int panel) {
    const int lane = kept(threadIdx.x % 32), quarter = lane / 8, column = 8 * part + lane / 4;
    const bool odd = lane & 1, late = lane & 2;
    const int operands = kept(operands_offset());
    const int rows = kept((quarter % 2 ? sizeof(s.strips) : panel_offset(panel)) +
                          element_offset(quarter / 2 * 8, 8 * part + lane % 8));
    uint16_t* const coefficient = s.coefficients.rows[0] + kept(32 * late + 16 * odd + column);
#pragma unroll 1
    for (int j = 0; j < 16; ++j) {
      cycles.mark(panel, 4);
      float dots[2][4] = {};
      if (j > 8 * part) multiply<FIRST>(dots, s.strips + opaque(rows), s.strips + opaque(operands));
      auto total = [&](int i) {
        return odd ? dots[0][i] + dots[1][i] : dots[0][i + 2] + dots[1][i + 2];
      };
      const float with_tail = total(0), with_lead = total(1);
      cycles.mark(panel, 0);
      mbarrier_wait(&s.reflector_formed, j % 2);
      const float with_v = s.reflector.scale * with_tail + s.reflector.lead * with_lead;
      *coefficient = pack_half2(column >= j ? 0.f : late ? with_lead : with_v, 0.f);
      cycles.mark(panel, 1);
      sync();
      sync();
    }
  }

  template <int FIRST = 0>
  DEVICE void reduce_any_panel(int panel) {
    if (panel < FIRST + 4) return reduce_panel<FIRST>(panel);
    if constexpr (FIRST + 4 < TILES) reduce_any_panel<FIRST + 4>(panel);
  }
};

// Between a column's barriers, nobody reads e(k+1).
DEVICE void advance_basis(SharedStorage& s, int panel) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int k = 16 * panel; k < 16 * panel + 16; ++k) {
    sync();
    if (lane < 2) set_basis(s, k + 1 + lane, lane ? HALF_ONE : 0);
    sync();
  }
}

// One matrix's results, indexed by the frame's rows.
struct Scalars {
  float* taus;
  float* diagonal;
  float* offdiagonal;
};

// HALVES of the frame are still alive.
template <int HALVES>
DEVICE void form_reflectors(SharedStorage& s, int panel, const Scalars& out,
                            CycleCounters& cycles) {
  const int lane = kept(threadIdx.x % 32);
  const uint8_t* const tail = s.operands[0] + kept(vector_offset(16 + lane / 2) + lane % 2 * 16);
#pragma unroll 1
  for (int k = 16 * panel; k < 16 * panel + 16; ++k) {
    cycles.mark(panel, 4);
    float squares[4] = {};
#pragma unroll
    for (int half = 0; half < HALVES; ++half) {
      const Words<uint4> eight{*reinterpret_cast<const uint4*>(tail - half * vector_offset(16))};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 x = unpack_half2(eight.word[i]);
        squares[i] = fmaf(x.x, x.x, fmaf(x.y, x.y, squares[i]));
      }
    }
    const float on_diagonal = s.top[0], alpha = s.top[1];
    const float tail_square = tensor_sum((squares[0] + squares[1]) + (squares[2] + squares[3]));
    const Reflector h = make_reflector<true>(alpha, tail_square);
    // The other warps wait for the first two alone.
    if (lane == 0) {
      s.reflector.scale = h.scale, s.reflector.lead = h.lead;
      mbarrier_arrive(&s.reflector_formed);
    }
    if (lane == 0) s.reflector.tau = h.tau;
    cycles.mark(panel, 0);
    sync();
    if (lane == 0)
      out.diagonal[k] = on_diagonal, out.offdiagonal[k] = h.offdiagonal, out.taus[k] = h.tau;
    sync();
  }
}
