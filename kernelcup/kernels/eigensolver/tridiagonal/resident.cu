// Blocked Householder tridiagonalisation of up to 512 columns, a matrix an SM, never leaving it.
//
// fp16 storage (resident_storage.cuh), fp32 sums, panels of 16 columns. A column takes two
// barriers:
//   1. Eight row warps multiply their whole rows by the column, on tensor cores, so no sum crosses
//      warps but one scalar. Meanwhile three others form the reflector and [V W]ᵀ·v.
//   2. The row warps take the panel's pending updates off their products, and form w and the next
//      column, two rows a thread.
// After each panel the row warps update their tiles, while two others write out V.
// While strips are left, shared memory's bandwidth sets the pace; after that, latency does.
#include "registers.cuh"
#include "resident_rows.cuh"

// Dot warp `part` has the panel's columns 8·part to 8·part + 7, one for each quad.
DEVICE void multiply_by_panel(Storage& s, int part, int panel, int j) {
  const int lane = threadIdx.x % 32, quarter = lane / 8, column = 8 * part + lane / 4;
  const uint8_t* const rows = (quarter % 2 ? s.w : s.strips + panel_offset(panel)) +
                              element_offset(quarter / 2 * 8, 8 * part + lane % 8);
  float dots[2][4] = {};
  if (j > 8 * part) {
    const uint8_t* const operands = s.strips + opaque(operands_offset());
    uint32_t b[2][4];
    Tile a[2][2];
    auto read = [&](int tile) {
      ldmatrix(b[tile / 2 % 2], operands + vector_offset(tile));
      ldmatrix(a[tile / 2 % 2][0], rows + row_offset(tile) + (panel > tile) * TILE_BYTES);
      ldmatrix(a[tile / 2 % 2][1], rows + row_offset(tile + 1));
    };
    read(TILES - 2);
#pragma unroll
    for (int tile = TILES - 2; tile >= 0; tile -= 2) {
      if (tile) read(tile - 2);
      const int now = tile / 2 % 2;
      mma_f16(dots[0], a[now][0], b[now][0], b[now][1]);
      mma_f16(dots[1], a[now][1], b[now][2], b[now][3]);
      if (tile <= panel) break;
    }
  }
  mbarrier_wait(&s.reflector_formed, j % 2);
  const bool odd = lane % 2, late = lane / 2 % 2;
  const float scale = late ? 0.f : s.reflector.scale, lead = late ? 1.f : s.reflector.lead;
  auto total = [&](int i) { return column < j ? dots[0][i] + dots[1][i] : 0.f; };
  const float v_rest = total(0), v_lead = total(1), w_rest = total(2), w_lead = total(3);

  // The lanes of a quad sum one each of the three amounts in `pending`.
  float pending = (late ? v_lead : v_rest) * (late || odd ? w_lead : w_rest);
  pending = odd ? pending + v_lead * w_rest : 2.f * pending;
#pragma unroll
  for (int step = 4; step < 32; step *= 2) pending += __shfl_xor_sync(FULL_WARP, pending, step);
  if (lane < 4) (&s.pending[part].x)[lane] = pending;
  s.coefficients.rows[late][16 * odd + column] =
      pack_half2(scale * (odd ? v_rest : w_rest) + lead * (odd ? v_lead : w_lead), 0.f);
}

DEVICE Reflector form_reflector(Storage& s) {
  const int lane = threadIdx.x % 32;
  const float head = s.top[1];
  float squares[4] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint8_t* const at = s.operands[0] + vector_offset(16 * half + lane / 2) + lane % 2 * 16;
    const Words<uint4> eight{*reinterpret_cast<const uint4*>(at)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 x = unpack_half2(eight.word[i]);
      squares[i] += x.x * x.x + x.y * x.y;
    }
  }
  const float rest_square = tensor_sum((squares[0] + squares[1]) + (squares[2] + squares[3]));
  const Reflector h = make_reflector<true>(head, rest_square);
  if (lane == 0) s.reflector = h, mbarrier_arrive(&s.reflector_formed);
  return h;
}

DEVICE void set_unit(Storage& s, int row, uint16_t value) {
  if (row < 16 * TILES)
    reinterpret_cast<uint16_t*>(s.operands[1] + vector_offset(row / 16))[row % 16] = value;
}

// `padded` is the whole matrix's size, in whole tiles; its last 512 columns at most are left.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    resident(const uint4* __restrict__ packed, int blocks, int padded, uint16_t* reflectors,
             float* taus, float* diagonal, float* offdiagonal, uint32_t* laps) {
  DYNAMIC_SHARED(shared);
  Storage& s = pinned(*reinterpret_cast<Storage*>(shared));
  const int warp = warp_index(), lane = threadIdx.x % 32;
  const int skipped = padded - 16 * TILES, first = max(0, -skipped / 16);

  if (warp < ROW_WARPS) {
    raise_registers_to<224>();
    RowWarp rows{s, Stopwatch(laps)};
    rows.load(packed + static_cast<int64_t>(blockIdx.x) * blocks * BLOCK_VECTORS, first);
    sync();
    rows.watch.lap(first, 6);
#pragma unroll 1
    for (int panel = first; panel < TILES; ++panel) {
      assume_not_negative(panel);
      rows.reduce_any_panel(panel);
      rows.update(panel);
      rows.watch.lap(panel, 5);
      sync();
      rows.watch.lap(panel, 7);
    }
    return;
  }

  lower_registers_to<56>();
  const int64_t origin = static_cast<int64_t>(blockIdx.x) * padded + skipped;
  const int thread = threadIdx.x - 32 * ROW_WARPS;
  Stopwatch watch(laps);
  if (thread == 0) mbarrier_init(&s.reflector_formed, 1);
  for (int i = thread; i < sizeof(s.w) / 16; i += 128)
    reinterpret_cast<uint4*>(s.w)[i] = make_uint4(0, 0, 0, 0);
  for (int row = thread; row < 16 * TILES; row += 128)
    set_unit(s, row, row == 16 * first + 1 ? HALF_ONE : 0);
  sync();
  if (warp < SCALAR_WARP) {
#pragma unroll 1
    for (int k = 16 * first; k < 16 * TILES; ++k) {
      assume_not_negative(k);
      watch.lap(k / 16, 4);
      multiply_by_panel(s, warp - ROW_WARPS, k / 16, k % 16);
      watch.lap(k / 16, 0);
      sync();
      if (thread < 2) set_unit(s, k + 1 + thread, thread ? HALF_ONE : 0);
      sync();
      if (k % 16 == 15) sync();
    }
    return;
  }
#pragma unroll 1
  for (int panel = first; panel < TILES; ++panel) {
#pragma unroll 1
    for (int k = 16 * panel; k < 16 * panel + 16; ++k) {
      if (warp > SCALAR_WARP) {
        sync(), sync();
        continue;
      }
      watch.lap(panel, 4);
      const float on_diagonal = s.top[0];
      const Reflector h = form_reflector(s);
      watch.lap(panel, 0);
      sync();
      if (lane == 0)
        diagonal[origin + k] = on_diagonal, offdiagonal[origin + k] = h.offdiagonal,
                          taus[origin + k] = h.tau;
      sync();
    }
    const uint8_t* const strip = s.strips + panel_offset(panel);
    write_reflectors(reflectors + (origin + 16 * panel) * padded + skipped, padded, -skipped / 8,
                     2 * TILES, warp - SCALAR_WARP, [&](int piece) {
                       return piece < 2 * panel ? nullptr
                                                : strip + row_offset(piece / 2) + piece % 2 * 128;
                     });
    sync();
  }
}
