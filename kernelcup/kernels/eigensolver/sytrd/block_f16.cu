// Blocked Householder tridiagonalisation of up to 512 columns in fp16, a CTA for each matrix.
// LAPACK: sytrd, with panels of 16 columns (latrd) and a rank-32 update after each (syr2k).
//
// The matrix warps hold the lower triangle in registers and shared memory, and do the symv and the
// syr2k on tensor cores. The vector warps do the rest of latrd. Column k takes four barriers:
//   TAIL    The vector warps hand over the column's tail: its entries below the lead row, k + 1.
//   DOTS    Beside the symv they multiply the panel by it, and sum that among themselves. Then they
//           form the reflector (larfg) and the panel's pending updates.
//   SUMS    The matrix warps hand back the parts of A·tail,
//   SQUARE  and then of tailᵀ·A·tail. From these the vector warps form w and column k + 1.
// Sums are in fp32. A row or tile is live while it is part of the trailing matrix, and dead once it
// has been reduced. Dead ones take part where that is cheaper than a branch: they are finite, and
// meet zeros. Once the matrix is small, latency sets the pace. So there are smaller builds, with
// fewer warps, of which an SM runs several.
//
// Read the headers in this order: storage, tiles, symv, vectors, deflation. On a first reading,
// take `kept`, `opaque`, `anew` and `pinned` as the identity. `cycles.mark` is a profiler, and
// normally compiles to nothing.
#include "registers.cuh"
#include "block_f16_deflation.cuh"
#include "block_f16_symv.cuh"
#include "block_f16_vectors.cuh"

constexpr bool IS_FIRST = CTAS_PER_SM == 1;  // of the launches for a matrix

// These two pick the code that skips the dead tiles.
template <int LIVE = TILES>
DEVICE void multiply_by_panel(WarpTiles& tiles, int live, CycleCounters& cycles) {
  if constexpr (LIVE - 2 > LEAST_TILES)
    if (live <= LIVE - 2) return multiply_by_panel<LIVE - 2>(tiles, live, cycles);
  tiles.forget_addresses();
#pragma unroll 1
  for (int j = 0; j < 16; ++j) {
    Symv<LIVE>{tiles}.multiply([&] {
      barrier_sync(TAIL, THREADS);
      cycles.mark(live - 1, 0);
    });
    cycles.mark(live - 1, 1);
  }
}

template <int LIVE_SLOTS = SLOTS>
DEVICE void reduce_panel(SharedStorage& s, int owner, int live, CycleCounters& cycles) {
  if constexpr ((LIVE_SLOTS - 1) * OWNERS > LEAST_TILES)
    if (live <= (LIVE_SLOTS - 1) * OWNERS)
      return reduce_panel<LIVE_SLOTS - 1>(s, owner, live, cycles);
  VectorWarp<LIVE_SLOTS>{s, owner, kept(threadIdx.x) & 31, live, cycles}.reduce_panel();
}

DEVICE void run_matrix_warp(WarpTiles tiles, uint4* packed, int live, int left,
                            CycleCounters cycles) {
  tiles.load(packed, live);
  cycles.mark(live - 1, 4);
#pragma unroll 1
  for (; live > left; --live) {
    tiles.copy_columns(live);
    barrier_arrive(COLUMNS_COPIED, THREADS);
    multiply_by_panel(tiles, live, cycles);
    sync();
    cycles.mark(live - 1, 2);
    tiles.update(live - 1);
    sync();
    cycles.mark(live - 1, 3);
    if (!tiles.s.panel_is_negligible) continue;
    const float square = tiles.square(live - 1);
    if (tiles.lane == 0) tiles.s.squares[tiles.group].of[tiles.owner] = square;
    if (rest_is_negligible(tiles.s)) return;
  }
  if (left) tiles.store(packed);
}

// Copies the owner's rows of V to 16 rows of the matrix's `reflectors`.
DEVICE void write_panel(SharedStorage& s, int owner, int live, uint16_t* reflectors, int padded) {
  const int lane = kept(threadIdx.x) & 31, k = padded - 16 * live;
  const int j = lane % 8 + lane / 16 * 8, half = lane / 8 % 2;
  const uint4* const runs = reinterpret_cast<uint4*>(s.column(V + j) + owner * OWNER_BYTES) + half;
  reflectors += (k + j) * padded + 8 * half;
#pragma unroll 2
  for (int slot = 0, tile = owner; padded - 16 * tile > first_column_read(k);
       ++slot, tile += OWNERS) {
    uint4 run = make_uint4(0, 0, 0, 0);
    if (tile < live) run = runs[2 * slot];
    *reinterpret_cast<uint4*>(reflectors + padded - 16 * (tile + 1)) = run;
  }
}

// CTA i takes matrix `first_matrix` + i, from at most TILES tile columns down to `left`.
//   a, scales    in       [batch, n, n] and [batch], as pack.cu has them
//   tolerance    in       deflation may change a matrix by this share of its 1-norm
//   negligible   in, out  [batch], from one launch to the next: see block_f16_deflation.cuh
//   sm_count     in       of the stream
//   packed       in, out  [batch, blocks] of 64×64 fp16, as in packed.cuh
//   padded       in       the order of the whole matrix, a multiple of 16
//   left         in       0, or TILES / 2
//   cancelled    in       null, or a flag that makes the kernel return at once
//   reflectors   out      [batch, padded, padded] fp16: row k is v of Hₖ = I − taus[k]·v·vᵀ
//   taus         out      [batch, padded]
//   diagonal     out      [batch, padded], of the tridiagonal matrix
//   offdiagonal  out      [batch, padded]: entry k couples rows k and k + 1, but for the last
//   counters     in, out  null unless COUNT_CYCLES: see cycle_counters.cuh
extern "C" __global__ void __launch_bounds__(THREADS, CTAS_PER_SM)
    sytrd_block_f16(const float* __restrict__ a, int n, const float* scales, float tolerance,
                    float* negligible, int sm_count, uint4* packed, int first_matrix, int blocks,
                    int padded, int left, const bool* cancelled, uint16_t* reflectors, float* taus,
                    float* diagonal, float* offdiagonal, uint32_t* counters) {
  if (cancelled && *cancelled) return;
  DYNAMIC_SHARED(shared);
  SharedStorage& s = pinned(*reinterpret_cast<SharedStorage*>(shared));
  const int64_t matrix = first_matrix + blockIdx.x;
  packed += matrix * blocks * BLOCK_UINT4S;
  if (!IS_FIRST && negligible[matrix] == FINISHED) return;
  int live = min(TILES, padded / 16);
  CycleCounters cycles(counters);
  for (int i = threadIdx.x; i < (sizeof s.panel + sizeof s.tail) / 16; i += THREADS)
    reinterpret_cast<uint4*>(&s)[sizeof s.tiles / 16 + i] = make_uint4(0, 0, 0, 0);
  sync();

  // Small CTAs that share an SM swap roles in turn, to spread the matrix warps over its schedulers.
  const int swap = OWNERS == 1 ? blockIdx.x / sm_count / 2 % 2 : 0;
  const int role = uniform(threadIdx.x / 32 ^ swap) & 15, owner = role % OWNERS;
  if (role < MATRIX_WARPS) {
    if constexpr (OWNERS == 4) raise_registers_to<MATRIX_REGISTERS>();
    return run_matrix_warp({s, role / OWNERS % GROUPS, owner}, packed, live, left, cycles);
  }
  if constexpr (OWNERS == 4) lower_registers_to<VECTOR_REGISTERS>();
  s.negligible[owner] = IS_FIRST ? negligible_square(a + matrix * n * n, n, owner * (n - 1) / 3,
                                                     scales[matrix] * tolerance)
                                 : negligible[matrix];
#pragma unroll 1
  for (; live > left; --live) {
    barrier_sync(COLUMNS_COPIED, THREADS);
    cycles.mark(live - 1, 4);
    reduce_panel(s, owner, live, cycles);
    sync();
    write_panel(s, owner, live, reflectors + matrix * padded * padded, padded);
    const int lane = kept(threadIdx.x) & 31;
    if (owner == 0) {
      const int64_t k = (matrix + 1) * padded - 16 * live + lane;
      const float d = s.diagonal[lane % 16], e = s.offdiagonal[lane % 16];
      if (lane < 16) diagonal[k] = d, taus[k] = s.taus[lane], offdiagonal[k] = e;
      s.panel_is_negligible = warp_sum<16>(d * d + 2 * e * e) <= largest_negligible(s);
    }
    sync();
    if (s.panel_is_negligible && rest_is_negligible(s)) {
      const int64_t at = matrix * padded;
      clear_rest(padded - 16 * (live - 1), padded, owner, reflectors + at * padded,
                 {taus + at, diagonal + at, offdiagonal + at});
      break;
    }
  }
  if (owner == 0) negligible[matrix] = live > left ? FINISHED : largest_negligible(s);
}
