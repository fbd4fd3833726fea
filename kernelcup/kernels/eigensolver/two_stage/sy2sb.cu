// Reduces a symmetric matrix to a band of half-width 32, in one launch. LAPACK: sytrd_sy2sb.
//
// Each panel of 32 columns takes two phases, with a barrier after each.
//   1. The CTAs that own its blocks of 32 rows form the last panel's W = (Y − ½·V·Tᵀ·VᵀY)·T,
//      update the panel, and factorise it (sy2sb_panel.cuh). That takes two all-reduces.
//   2. All CTAs update the trailing matrix and multiply it by the new V (sy2sb_trailing.cuh).
#include "../sytrd/scale.cuh"
#include "sy2sb_exchange.cuh"
#include "sy2sb_panel.cuh"
#include "sy2sb_trailing.cuh"

// Added to the panel's diagonal, so that no column is zero. What it leaves in R is dropped.
constexpr double NUDGE = 0x1p-80, NEGLIGIBLE = 0x1p-60;

struct UpdateShared {
  Block<float> y[OWNED], top_y;  // Y, then W
  Block<float> top_v, products, t, correction;
};

struct PanelShared {
  Block<double> panel[OWNED], top, gram, m, r;
  PanelMessages messages;
};

struct SharedStorage {
  Block<float> v[OWNED];
  float taus[BAND];
  uint4 partial_sums[THREADS];
  union {
    UpdateShared update;
    PanelShared qr;
    TrailingShared trailing;
  };
};

#ifdef SHARED_BYTES
static_assert(sizeof(SharedStorage) <= SHARED_BYTES, "the launcher gives too little");
#endif

struct Mailboxes {
  ExchangeBuffer<float> products;
  ExchangeBuffer<double> gram;
  uint32_t arrivals, padding[31];
};

DEVICE void load_tiles(Tile* tiles, const float* __restrict__ a, int n, int strips, float scale) {
  int strip = 0;
  for (int index = blockIdx.x; index < tile_index(strips, 0); index += gridDim.x) {
    while (tile_index(strip + 1, 0) <= index) ++strip;
    float x[STRIP][4];
#pragma unroll
    for (int i = 0; i < 4 * STRIP; ++i) {
      const int row = BAND * (STRIP * strip + i / 4) + row_of(i % 4);
      const int column = BAND * (index - tile_index(strip, 0)) + column_of(i % 4);
      const int below = max(row, column), left = min(row, column);
      x[i / 4][i % 4] = below < n && scale > 0 ? a[below * n + left] : 0;
    }
    const float factor = scale > 0 ? scale : 0;
#pragma unroll
    for (int i = 0; i < STRIP; ++i)
      tiles[index][i].of_thread[threadIdx.x] = {factor * x[i][0], factor * x[i][1],
                                                factor * x[i][2], factor * x[i][3]};
  }
}

// The blocks of rows from `first` on. They are dealt to the owners from the last one up.
struct Rows {
  int first, blocks, owners;

  // The CTAs that take part in an all-reduce. Too few would be slow at adding up.
  DEVICE int members() const { return min(owners, max(blocks - first, LEAST_MEMBERS)); }
  DEVICE int block(int slot) const { return blocks - 1 - int(blockIdx.x) - slot * owners; }

  template <typename Visit>
  DEVICE void each(Visit visit) const {
#pragma unroll
    for (int slot = 0; slot < OWNED; ++slot)
      if (block(slot) >= first) visit(slot, block(slot));
  }
};

// Sums VᵀY on and below the diagonal, and VᵀV above it. Both are symmetric.
DEVICE void reduce_products(SharedStorage& shared, Rows rows, Exchange<float>& exchange,
                            const Fragment<float>& with_v) {
  Fragment<float> with_y = {};
  rows.each([&](int slot, int) { gemm<TN>(with_y, shared.v[slot], shared.update.y[slot]); });
#pragma unroll
  for (int i = 0; i < 4; ++i)
    if (column_of(i) > row_of(i)) with_y.at[i] = with_v.at[i];
  exchange.all_reduce(rows.members(), with_y, shared.update.products, shared.update.top_y);
}

// t = Tᵀ and correction = −½·Tᵀ·VᵀY by substitution, since T⁻¹ = diag(1/τ) + upper(VᵀV). LAPACK:
// larft. A lane takes a column.
DEVICE void solve_for_t(UpdateShared& shared, const float* taus) {
  const int warp = warp_index(), lane = kept(threadIdx.x % 32);
  const Block<float>& products = shared.products;
  if (warp < 2) {
    float x[BAND];
#pragma unroll
    for (int i = 0; i < BAND; ++i) {
      const float product = *(i < lane ? &products.at[lane][i] : &products.at[i][lane]);
      x[i] = warp ? -0.5f * product : i == lane;
    }
#pragma unroll
    for (int i = 0; i < BAND; ++i) {
      x[i] *= taus[i];
#pragma unroll
      for (int quad = 0; quad < BAND; quad += 4) {
        const float4 four = reinterpret_cast<const float4&>(products.at[i][quad]);
        const float row[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int j = 0; j < 4; ++j)
          if (quad + j > i) x[quad + j] -= row[j] * x[i];
      }
    }
#pragma unroll
    for (int i = 0; i < BAND; ++i) (warp ? shared.correction : shared.t).at[i][lane] = x[i];
  }
  __syncthreads();
}

// Turns Y into W, in this CTA's blocks and in the top one.
DEVICE void form_w(SharedStorage& shared, Rows rows) {
  UpdateShared& update = shared.update;
  Fragment<float> top = read(update.top_y), top_w = {}, w[OWNED] = {};
  gemm<NN>(top, update.top_v, update.correction);
  write(update.top_y, top);
  rows.each([&](int slot, int) {
    Fragment<float> own = read(update.y[slot]);
    gemm<NN>(own, shared.v[slot], update.correction);
    write(update.y[slot], own);
  });
  __syncthreads();
  gemm<NT>(top_w, update.top_y, update.t);
  rows.each([&](int slot, int) { gemm<NT>(w[slot], update.y[slot], update.t); });
  __syncthreads();
  write(update.top_y, top_w);
  rows.each([&](int slot, int) { write(update.y[slot], w[slot]); });
  __syncthreads();
}

// Turns `panel` into V. R is left in shared.qr.r.
DEVICE void factorise(SharedStorage& shared, Rows rows, Exchange<double>& exchange,
                      Fragment<double> (&panel)[OWNED]) {
  PanelShared& qr = shared.qr;
  for (int done = 0; done < BAND;) {
    __syncthreads();
    rows.each([&](int slot, int block) {
      Fragment<double>& x = panel[slot];
      if (block == rows.first) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          if (column_of(i) == row_of(i) && row_of(i) >= done) x.at[i] += copysign(NUDGE, x.at[i]);
        exchange.broadcast(x);
      }
      write(qr.panel[slot], x);
    });
    __syncthreads();
    Fragment<double> term = {};
    rows.each([&](int slot, int) { gemm<TN>(term, qr.panel[slot], qr.panel[slot]); });
    exchange.all_reduce(rows.members(), term, qr.gram, qr.top);
    done = factor_panel(qr.messages, qr.gram, qr.top, done, qr.m, qr.r, shared.taus);
    rows.each([&](int slot, int block) {
      Fragment<double>& x = panel[slot] = {};
      gemm<NT>(x, qr.panel[slot], qr.m);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (block == rows.first && row_of(i) < done && column_of(i) >= row_of(i))
          x.at[i] = column_of(i) == row_of(i);
    });
  }
}

// The grid is (CTAs, batch), and cooperative. With n rounded up to P = 32·blocks, and S = ⌈P/128⌉:
//   a             in   [batch, n, n], of which the lower triangle is read
//   magnitudes    in   [batch], from max_abs.cu
//   scales        out  [batch]: NaN for a matrix that is not finite, which is taken as zero
//   band          out  [batch, P, 33], zeroed: element (j + k, j) of the scaled result is at [j, k]
//   reflectors    out  [batch, P, P], zeroed: row j is the reflector of column j
//   taus          out  [batch, P], zeroed
//   tiles         scratch  [batch, 2S(S + 1)]
//   terms         scratch  [batch, 4S, most_terms]. No strip has more than √(8·CTAs) + 2 runs.
//   operands      scratch  [batch, 3, 4S], zeroed: W, and V by turns
//   mailboxes     scratch  [batch], zeroed
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    sy2sb(const float* a, const uint32_t* magnitudes, float* scales, float* band, float* reflectors,
          float* taus, Tile* tiles, PackedBlock* terms, SplitBlock* operands, Mailboxes* mailboxes,
          int n, int most_terms) {
  DYNAMIC_SHARED(memory);
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(memory);
  const int blocks = (n + BAND - 1) / BAND, padded = BAND * blocks;
  const int strips = (blocks + STRIP - 1) / STRIP, height = STRIP * strips;
  const int owners = min(min(int(gridDim.x), blocks), MOST_OWNERS);
  const int64_t matrix = blockIdx.y;
  band += matrix * padded * (BAND + 1), reflectors += matrix * padded * padded;
  taus += matrix * padded, operands += matrix * 3 * height;
  const Trailing trailing{tiles + matrix * tile_index(strips, 0),
                          terms + matrix * height * most_terms, most_terms};
  GridBarrier barrier{&mailboxes[matrix].arrivals};
  Exchange<float> products{mailboxes[matrix].products, shared.partial_sums};
  Exchange<double> gram{mailboxes[matrix].gram, shared.partial_sums};

  const float scale = matrix_scale(magnitudes[matrix], 16 * n);  // W may exceed the norm.
  if (blockIdx.x == 0 && threadIdx.x == 0) scales[matrix] = scale;
  load_tiles(trailing.tiles, a + matrix * n * n, n, strips, scale);

  Fragment<float> v_gram = {};  // this CTA's term of VᵀV
  for (int k = 0;; ++k) {
    barrier.arrive();
    const Rows rows{k, blocks, owners}, below{k + 1, blocks, owners};
    const bool updates = blockIdx.x < rows.members(), factorises = blockIdx.x < below.members();
    SplitBlock *w = operands, *v = operands + (1 + k % 2) * height;
    SplitBlock* new_v = operands + (2 - k % 2) * height;
    int term_counts[OWNED];
    const Schedule last(k, blocks);
    rows.each([&](int slot, int block) { term_counts[slot] = last.terms(block / STRIP); });
    barrier.wait();

    Fragment<double> panel[OWNED];
    if (updates) {
      Fragment<float> stored[OWNED], update[OWNED] = {};
      rows.each([&](int slot, int block) { stored[slot] = trailing.load_block(block, k); });
      if (k > 0) {
        Fragment<float> top_v;
#pragma unroll
        for (int i = 0; i < 4; ++i)
          top_v.at[i] =
              load_l2(reflectors + (BAND * (k - 1) + column_of(i)) * padded + BAND * k + row_of(i));
        rows.each([&](int slot, int block) {
          const Fragment<float> y = trailing.load_y(block, term_counts[slot]);
          if (block == k) products.broadcast(y);
          write(shared.update.y[slot], y);
        });
        write(shared.update.top_v, top_v);
        __syncthreads();
        reduce_products(shared, rows, products, v_gram);
        solve_for_t(shared.update, shared.taus);
        form_w(shared, rows);
        rows.each([&](int slot, int block) {
          write_split(w[block], read(shared.update.y[slot]));
          gemm<NT>(update[slot], shared.v[slot], shared.update.top_y);
          gemm<NT>(update[slot], shared.update.y[slot], shared.update.top_v);
        });
      }
      rows.each([&](int slot, int block) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float x = stored[slot].at[i] - update[slot].at[i];
          const int offset = row_of(i) - column_of(i);
          if (block == k && offset >= 0 && BAND * k + row_of(i) < n)
            band[(BAND * k + column_of(i)) * (BAND + 1) + offset] = x;
          panel[slot].at[i] = x;
        }
      });
    }
    if (k + 1 == blocks) return;
    if (factorises) {
      factorise(shared, below, gram, panel);
      below.each([&](int slot, int block) {
        write_split(new_v[block], convert<float>(panel[slot]));
        write(shared.v[slot], convert<float>(panel[slot]));
      });
    }

    barrier.arrive();
    v_gram = {};
    if (factorises)
      below.each([&](int slot, int block) {
        gemm<TN>(v_gram, shared.v[slot], shared.v[slot]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int column = BAND * k + column_of(i), row = BAND * block + row_of(i);
          reflectors[column * padded + row] = shared.v[slot].at[row_of(i)][column_of(i)];
          if (block > k + 1 || row - column > BAND) continue;
          const double r = shared.qr.r.at[row_of(i)][column_of(i)];
          if (row < n && fabs(r) > NEGLIGIBLE) band[column * (BAND + 1) + row - column] = r;
          if (row - column == BAND) taus[column] = shared.taus[column_of(i)];
        }
      });
    const Schedule schedule(k + 1, blocks);
    const int strip = schedule.own_strip();
    barrier.wait();
    trailing.pass(shared.trailing, schedule, strip, v, w, new_v);
  }
}
