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
#include "resident_helpers.cuh"
#include "resident_rows.cuh"

// `padded` is the whole matrix's size, in whole tiles; its last 512 columns at most are left.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    resident(const uint4* __restrict__ packed, int first_matrix, int blocks, int padded,
             uint16_t* reflectors, float* taus, float* diagonal, float* offdiagonal,
             uint32_t* laps) {
  DYNAMIC_SHARED(shared);
  Storage& s = pinned(*reinterpret_cast<Storage*>(shared));
  const int warp = warp_index();
  const int64_t matrix = first_matrix + blockIdx.x;
  const int skipped = padded - 16 * TILES, first = max(0, -skipped / 16);
  // Dead tiles take part in some products, and must be finite.
  for (int i = threadIdx.x; i < sizeof(Storage) / 16; i += THREADS)
    reinterpret_cast<uint4*>(&s)[i] = make_uint4(0, 0, 0, 0);
  sync();

  if (warp < ROW_WARPS) {
    raise_registers_to<224>();
    RowWarp rows{s, Stopwatch(laps)};
    rows.load(packed + matrix * blocks * BLOCK_VECTORS, first);
    sync();
    rows.watch.lap(first, 6);
#pragma unroll 1
    for (int panel = first; panel < TILES; ++panel) {
      assume_not_negative(panel);
      rows.reduce_any_panel(panel);
      rows.tiles.update(panel);
      rows.watch.lap(panel, 5);
      sync();
      rows.watch.lap(panel, 7);
    }
    return;
  }

  lower_registers_to<56>();
  const int64_t origin = matrix * padded + skipped;
  Stopwatch watch(laps);
  if (threadIdx.x == THREADS - 1) {
    mbarrier_init(&s.reflector_formed, 1);
    set_unit(s, 16 * first + 1, HALF_ONE);
  }
  sync();
  if (warp < SCALAR_WARP) {
    DotWarp dots{s, warp - ROW_WARPS, watch};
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
      move_unit(s, panel);
    else if (panel < TILES / 2)
      form_reflectors<2>(s, panel, out, watch);
    else
      form_reflectors<1>(s, panel, out, watch);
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
