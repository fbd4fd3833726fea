// Blocked Householder tridiagonalisation in fp16, by one or more clusters for each matrix.
// LAPACK: sytrd's outer loop, with panels of 16 columns (latrd) and a rank-32 update after each
// (syr2k). It stops early, and block_f16.cu reduces the last 512 columns. Cards that can't run
// that kernel finish here, in clusters of one CTA, which are also all that sm_8x has.
//
// The lower triangle is cut into 64×64 blocks, and each CTA of a cluster owns some of the block
// rows. It keeps their blocks in registers and shared memory, and streams any overflow from L2.
// Twelve matrix warps do the symv and the syr2k on tensor cores. Four vector warps do the rest of
// latrd. Column k takes two exchanges through distributed shared memory (st.async):
//   1.  The vector warps send every CTA the column's tail: its entries below the lead row, k + 1.
//   2.  The matrix warps multiply their blocks by it, reading each once for A·x and for Aᵀ·x.
//       Meanwhile the vector warps form the reflector (larfg) and [V W]ᵀ·v.
//   3.  The vector warps send these partial sums to the CTAs that own the rows, which form v, w and
//       column k + 1.
// A row or block is live while it is part of the trailing matrix, and dead once it has been
// reduced. The frame is the square of blocks that the kernel is compiled for, and a pending update
// is a column of the panel that the syr2k has yet to apply.
//
// Read the headers in this order: storage, exchange, vectors, panel, scalars, symv, blocks,
// allreduce. On a first reading, take `kept`, `opaque`, `pinned` and `uniform` (hints.cuh) as the
// identity: they only steer register allocation. `cycles.mark` is a profiler, and normally compiles
// to nothing.
#include "registers.cuh"
#include "cluster_f16_symv.cuh"
#include "cluster_f16_scalars.cuh"
#include "cluster_f16_vectors.cuh"

// Fills in the coordinates of this CTA's blocks in one block column. Clusters take turns at those.
DEVICE void list_blocks(VectorStorage& s, int cluster, int rank, int column) {
  auto count_in = [&](int any) { return any % CLUSTERS == cluster ? own_rows_from(rank, any) : 0; };
  int before = 0;
  for (int later = column + 1; later < SIDE; ++later) before += count_in(later);
  const int count = count_in(column);
  for (int i = 0; i < count; ++i) {
    BlockCoord& at = s.coords[before + i];
    const int block_row = block_row_of(rank, i);
    at.block_row = block_row * sizeof(BlockRow), at.column = column * sizeof(BlockRow), at.own = i;
    at.start = (triangle(SIDE - 1 - column) + SIDE - 1 - block_row) * BLOCK_UINT4S;
  }
  s.live[column] = before + count;
}

// The matrix warps' loop over columns `start` to `end` of the frame.
DEVICE void multiply_and_update(WarpBlocks blocks, int start, int end, CycleCounters cycles) {
  VectorStorage& s = blocks.s;
  blocks.load(start);
#pragma unroll 1
  for (int k = start; k < end;) {
    assume_not_negative(k);
    const int period = k / (FRAME / 16);
    ColumnSymv products{blocks};
#pragma unroll 1
    do {
      products.multiply_all(k, [&] {
        mbarrier_wait(&s.tail_arrived, k % 2);
        cycles.mark(period, 0);
        // This warp has the fewest blocks.
        if (blocks.warp == MATRIX_WARPS - 1) choose_fixed_point(s, products.me.lane);
      });
      barrier_arrive(SYMV_DONE, THREADS);
      cycles.mark(period, 1);
    } while (++k % 16);
    arrive_with_all(false);
    wait_for_all();  // until every CTA has published its rows of V and W
    cycles.mark(period, 2);
    blocks.update_all(k);
    cycles.mark(period, 3);
  }
  blocks.store_trailing();
}

// The grid is batch × CLUSTERS × CLUSTER_SIZE CTAs, and cooperative if CLUSTERS > 1.
//   packed           in, out  [batch, blocks] of 64×64 fp16, as in packed.cuh. Its last `size`
//                    columns are yet to be reduced on entry, and its last `remaining` on exit.
//   padded, size     in       multiples of 16; `padded` is the order of the whole matrix
//   remaining        in       a multiple of 64
//   norms            in       [batch], from pack.cu
//   cancelled        in       null, or a flag that makes the kernel return at once
//   panel_fragments  scratch  [batch, CLUSTERS, FRAME, 32] fp16: −V and −W, for the syr2k
//   exchange         scratch  [batch, CLUSTER_SIZE, VECTOR_WARPS], zeroed; null for one cluster
//   reflectors       out      [batch, padded, padded] fp16: row k is v of Hₖ = I − taus[k]·v·vᵀ
//   taus             out      [batch, padded]
//   diagonal         out      [batch, padded], of the tridiagonal matrix
//   offdiagonal      out      [batch, padded]: entry k couples rows k and k + 1
//   counters         in, out  null unless COUNT_CYCLES: see cycle_counters.cuh
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    sytrd_cluster_f16(uint4* packed, int blocks, int padded, int size, int remaining,
                      const Norms* norms, const bool* cancelled, uint4* panel_fragments,
                      ExchangeBuffer* exchange, uint16_t* reflectors, float* taus, float* diagonal,
                      float* offdiagonal, uint32_t* counters) {
  if (cancelled && *cancelled) return;
  DYNAMIC_SHARED(shared);
  SharedStorage& storage = pinned(*reinterpret_cast<SharedStorage*>(shared));
  VectorStorage& s = storage.vectors;
  const int rank = blockIdx.x % CLUSTER_SIZE,
            cluster = uniform(blockIdx.x / CLUSTER_SIZE % CLUSTERS);
  const int frame_offset = FRAME - padded, start = FRAME - size, end = FRAME - remaining;
  const int64_t matrix = uniform(blockIdx.x / (CLUSTER_SIZE * CLUSTERS)),
                origin = matrix * padded - frame_offset;
  packed += matrix * blocks * BLOCK_UINT4S;
  panel_fragments += (matrix * CLUSTERS + cluster) * SIDE * ROW_FRAGMENT_UINT4S;

  for (int i = threadIdx.x; i < sizeof(VectorStorage) / 16; i += THREADS)
    reinterpret_cast<uint4*>(&s)[i] = make_uint4(0, 0, 0, 0);
  __syncthreads();
  if (threadIdx.x < SIDE) list_blocks(s, cluster, rank, threadIdx.x);
  if (threadIdx.x == 0) {
    s.quantum = 0x1p-30f * approx_sqrt((norms[matrix].square() + 1.f) / SQUARE_SCALE);
    init_exchange(&s.tail_arrived);
    mbarrier_init(&s.fixed_point_ready, 32 * (VECTOR_WARPS + 1));
    for (uint64_t& arrived : s.dots_arrived) init_exchange(&arrived);
    init_exchange(&s.products_arrived);
    mbarrier_init_fence();
  }
  arrive_with_all();
  wait_for_all();

  if (warp_index() < MATRIX_WARPS) {
    raise_registers_to<136>();
    multiply_and_update({storage, packed, panel_fragments}, start, end, CycleCounters(counters));
  } else {
    lower_registers_to<104>();
    const Outputs out{reflectors + origin * padded - frame_offset, taus + origin, diagonal + origin,
                      offdiagonal + origin, padded};
    exchange += (matrix * CLUSTER_SIZE + rank) * VECTOR_WARPS;
    VectorWarp vectors{s, cluster, rank, end, exchange, CycleCounters(counters)};
    vectors.load(packed, start);
    vectors.reduce(start, panel_fragments, out);
  }
}
