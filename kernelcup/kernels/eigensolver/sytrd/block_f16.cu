// Blocked Householder tridiagonalisation of up to 512 columns in fp16, a CTA for each matrix
// (sm_90a). LAPACK: sytrd, with panels of 16 columns (latrd) and a rank-32 update after each
// (syr2k).
//
// The matrix stays in the SM's registers and shared memory (block_f16_storage.cuh), and sums are in
// fp32. A column takes two barriers:
//   1.  Eight row warps multiply their whole rows by the column (symv) on tensor cores, so only one
//       scalar is summed across warps. Meanwhile three others form the reflector and [V W]ᵀ·v.
//   2.  The row warps subtract the panel's pending updates from their products, and form w and the
//       next column, two rows a thread.
// After each panel the row warps update their tiles, while two others write out V. For the first
// 256 columns shared memory's bandwidth sets the pace; after that, latency does. A row or tile is
// live while it is part of the trailing matrix, and dead once it has been reduced.
#include "registers.cuh"
#include "block_f16_helpers.cuh"
#include "block_f16_rows.cuh"

// CTA i takes matrix `first_matrix` + i.
//   packed       in       [batch, blocks] of 64×64 fp16, as in packed.cuh, reduced but for its last
//                512 columns at most
//   padded       in       the order of the whole matrix, a multiple of 16
//   reflectors   out      [batch, padded, padded] fp16: row k is v of Hₖ = I − taus[k]·v·vᵀ
//   taus         out      [batch, padded]
//   diagonal     out      [batch, padded], of the tridiagonal matrix
//   offdiagonal  out      [batch, padded]: entry k couples rows k and k + 1
//   counters     in, out  null unless COUNT_CYCLES: see cycle_counters.cuh
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    sytrd_block_f16(const uint4* __restrict__ packed, int first_matrix, int blocks, int padded,
                    uint16_t* reflectors, float* taus, float* diagonal, float* offdiagonal,
                    uint32_t* counters) {
  DYNAMIC_SHARED(shared);
  SharedStorage& s = pinned(*reinterpret_cast<SharedStorage*>(shared));
  const int warp = warp_index();
  const int64_t matrix = first_matrix + blockIdx.x;
  const int skipped = padded - 16 * TILES, first = max(0, -skipped / 16);
  // Dead tiles take part in some products, and must be finite.
  for (int i = threadIdx.x; i < sizeof(SharedStorage) / 16; i += THREADS)
    reinterpret_cast<uint4*>(&s)[i] = make_uint4(0, 0, 0, 0);
  sync();

  if (warp < ROW_WARPS) {
    raise_registers_to<224>();
    RowWarp rows{s, CycleCounters(counters)};
    rows.load(packed + matrix * blocks * BLOCK_UINT4S, first);
    sync();
    rows.cycles.mark(first, 6);
#pragma unroll 1
    for (int panel = first; panel < TILES; ++panel) {
      assume_not_negative(panel);
      rows.reduce_any_panel(panel);
      rows.tiles.update(panel);
      rows.cycles.mark(panel, 5);
      sync();
      rows.cycles.mark(panel, 7);
    }
    return;
  }

  lower_registers_to<56>();
  const int64_t origin = matrix * padded + skipped;
  CycleCounters cycles(counters);
  if (threadIdx.x == THREADS - 1) {
    mbarrier_init(&s.reflector_formed, 1);
    set_basis(s, 16 * first + 1, HALF_ONE);
  }
  sync();
  if (warp < SCALAR_WARP) {
    DotWarp dots{s, warp - ROW_WARPS, cycles};
#pragma unroll 1
    for (int panel = first; panel < TILES; ++panel) {
      assume_not_negative(panel);
      dots.reduce_any_panel(panel);
      sync();
    }
    return;
  }
  const Scalars out{taus + origin, diagonal + origin, offdiagonal + origin};
#pragma unroll 1
  for (int panel = first; panel < TILES; ++panel) {
    if (warp > SCALAR_WARP)
      advance_basis(s, panel);
    else if (panel < TILES / 2)
      form_reflectors<2>(s, panel, out, cycles);
    else
      form_reflectors<1>(s, panel, out, cycles);
    const uint8_t* const strip = s.strips + panel_offset(panel);
    const int first_piece = (first_column_read(skipped + 16 * panel) - skipped) / 8;
    write_reflectors(reflectors + (origin + 16 * panel) * padded + skipped, padded, first_piece,
                     2 * TILES, warp - SCALAR_WARP, [&](int piece) {
                       return piece < 2 * panel ? nullptr
                                                : strip + row_offset(piece / 2) + piece % 2 * 128;
                     });
    sync();
  }
}
