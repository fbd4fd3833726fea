// Reduces a symmetric band to tridiagonal form by bulge chasing, as a systolic array.
//
// Sweep s clears column s. Its reflector at position k, H = I − v·vᵀ, acts on the BAND indices from
// s + 1 + k·BAND. Two warps own a position for good, and hold those rows in registers: one the
// diagonal block, and one the block left of it, the bulge. After each sweep they move down the
// diagonal by one row and column. So a position passes only a reflector down, and a row up.
//
// Each CTA has POSITIONS positions, and the CTAs of a cluster take turns, so that their loads
// shrink together. Clusters talk through `links`, and must all be resident.
//
//   band        [batch, n, BAND + 1], band[j][k] = A[j + k][j]; n is a multiple of BAND
//   d, e        [batch, n]
//   reflectors  see layout.cuh; or null
//   progress    [passes], zeros: counts the positions that have stored a pass's reflectors
//   links       [batch, clusters, 2] Mailboxes, zeros: those of each cluster's two ends
#include "approximate.cuh"
#include "cluster.cuh"
#include "mailbox.cuh"
#include "warp.cuh"

#ifndef CLUSTERED
#define CLUSTERED HAS_TMA
#endif

constexpr int MAX_POSITIONS = 8;
constexpr float NEGLIGIBLE = 1e-15f;  // The band's largest entry is at least 2⁻⁷.

// Lane 4r + c holds rows 4r to 4r + 3 and columns 8c to 8c + 7 of a block.
typedef float Tile[4][8];
DEVICE int lane() { return threadIdx.x % 32; }
DEVICE int first_row() { return lane() & ~3; }
DEVICE int first_column() { return lane() % 4 * 8; }
DEVICE bool has_last_row() { return lane() >= 28; }
DEVICE bool has_last_column() { return lane() % 4 == 3; }

struct alignas(16) Position {
  Mailboxes mail;
  float sums[9][BAND + 4];  // each row of lanes' share of xᵀ·B, and B's first row
  float z[BAND], p[BAND];
};

template <int COUNT>
DEVICE void load(float (&values)[COUNT], const float* source) {
#pragma unroll
  for (int i = 0; i < COUNT; i += 4) {
    const float4 four = *reinterpret_cast<const float4*>(source + i);
    values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
  }
}

template <int COUNT>
DEVICE void store(float* target, const float (&values)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i += 4)
    *reinterpret_cast<float4*>(target + i) =
        make_float4(values[i], values[i + 1], values[i + 2], values[i + 3]);
}

// This lane's share of four rows of tile·v.
DEVICE void multiply(float (&product)[4], const Tile& tile, const float (&v)[8]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) product[i] = tile[i][0] * v[0];
#pragma unroll
  for (int j = 1; j < 8; ++j)
#pragma unroll
    for (int i = 0; i < 4; ++i) product[i] += tile[i][j] * v[j];
}

DEVICE void sum_rows(float (&shares)[4]) {
#pragma unroll
  for (int step = 1; step < 4; step *= 2)
#pragma unroll
    for (int i = 0; i < 4; ++i) shares[i] += __shfl_xor_sync(FULL_WARP, shares[i], step);
}

DEVICE void subtract_outer(Tile& tile, const float (&rows)[4], const float (&columns)[8]) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 8; ++j) tile[i][j] -= rows[i] * columns[j];
}

// Drops the first row and column. The last ones are left to the caller.
DEVICE void shift(Tile& tile) {
  Tile next;
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const float value = tile[(i + 1) % 4][(j + 1) % 8];
      const int distance = (i == 3) * 4 + (j == 7);
      next[i][j] = distance ? __shfl_down_sync(FULL_WARP, value, distance) : value;
    }
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 8; ++j) tile[i][j] = next[i][j];
}

// The block of A at this corner.
DEVICE void load_block(Tile& tile, const float* band, int n, int top, int left) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int row = top + first_row() + i, column = left + first_column() + j;
      const int low = min(row, column), high = max(row, column);
      const bool inside = low >= 0 && high < n && high - low <= BAND;
      tile[i][j] = inside ? band[low * (BAND + 1) + high - low] : 0.f;
    }
}

// The phase bit makes a subnormal of a zero.
DEVICE float flushed(float value) { return fabsf(value) < NEGLIGIBLE * NEGLIGIBLE ? 0.f : value; }

// H·x = beta·e₀ for v = scale·(x − beta·e₀).
struct Reflector {
  float beta, lead, scale;

  DEVICE Reflector(float alpha, float tail_square) {
    const bool is_identity = tail_square < NEGLIGIBLE * NEGLIGIBLE;
    const float norm = copysignf(approx_sqrt(alpha * alpha + tail_square), alpha);
    beta = is_identity ? alpha : -norm;
    lead = alpha + norm;
    // A Newton step, since the estimate's bias would add up over thousands of reflectors.
    const float half_square = 0.5f * lead * lead + 0.5f * tail_square;
    const float root = approx_rsqrt(half_square);
    const float error = 1.f - half_square * root * root;
    scale = is_identity ? 0.f : root + 0.5f * root * error;
  }
};

// Where a position's messages come from and go to.
struct Links {
  Mailboxes *from_above, *from_below;  // its own, or in global memory
  Mailboxes *above, *below;            // unused at the matrix's ends
};

DEVICE void chase_bulge(Position& own, const Links& links, const float* band, float* e, int n,
                        int k) {
  const int sweeps = n - k * BAND, sweeps_below = sweeps - BAND;
  const bool is_relayed = links.from_above != &own.mail;
  const Address right_in = word_of(links.from_above->right, lane());
  const Address column_in = word_of(own.mail.column, lane());
  const Address corner_in = word_of(links.from_below->corner, 0);
  const Address reflector_out = word_of(own.mail.reflector, lane());
  const Address right_out = word_of(links.below->right, lane());
  // Lane 0 has beta, and the others the row.
  const Address up = lane() ? word_of(links.above->row, lane() - 1) : word_of(links.above->corner, 0);

  Tile b;
  load_block(b, band, n, 1 + k * BAND, 1 + (k - 1) * BAND);
  float corner = __shfl_sync(FULL_WARP, b[3][7], 31);
  if (lane() == 31) b[3][7] = 0;

  for (int s = 0; s < sweeps; ++s) {
    // The last row is zero but for the corner. That comes late, so the row is left out until then.
    float x[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) x[i] = __shfl_sync(FULL_WARP, b[i][0], first_row());

    uint32_t right_word;
    while (true) {
      right_word = right_in.poll(s);
      const bool late = is_late(column_in.poll(s - 1), s - 1) | (k > 0 & is_late(right_word, s));
      if (!__any_sync(FULL_WARP, late)) break;
    }
    float* const right = contents(own.mail.right, s);
    if (is_relayed) right[lane()] = __uint_as_float(right_word);
    __syncwarp();
    float u[8];
    load(u, right + first_column());
    if (s > 0 && has_last_column())
#pragma unroll
      for (int i = 0; i < 4; ++i) b[i][7] = contents(own.mail.column, s - 1)[first_row() + i + 1];
    const float u_first = right[0], u_last = right[BAND - 1];

    // B ← B·(I − u·uᵀ), whose first column x gives the reflector.
    float y[4];
    multiply(y, b, u);
    sum_rows(y);
#pragma unroll
    for (int i = 0; i < 4; ++i) x[i] -= y[i] * u_first;
    const float alpha = __shfl_sync(FULL_WARP, x[0], 0);
    if (lane() < 4) x[0] = 0;
    float tail_square = (x[0] * x[0] + x[1] * x[1]) + (x[2] * x[2] + x[3] * x[3]);
    tail_square += __shfl_xor_sync(FULL_WARP, tail_square, 4);
    subtract_outer(b, y, u);
    tail_square += __shfl_xor_sync(FULL_WARP, tail_square, 8);
    float shares[8];
#pragma unroll
    for (int j = 0; j < 8; ++j)
      shares[j] = x[0] * b[0][j] + x[1] * b[1][j] + x[2] * b[2][j] + x[3] * b[3][j];
    tail_square += __shfl_xor_sync(FULL_WARP, tail_square, 16);
    uint32_t corner_word = corner_in.poll(s - 1);
    store(own.sums[lane() / 4] + first_column(), shares);
    if (lane() < 4) store(own.sums[8] + first_column(), b[0]);
    __syncwarp();
    float sums[9];
#pragma unroll
    for (int r = 0; r < 9; ++r) sums[r] = own.sums[r][lane()];

    if (s > 0) {
      const bool is_sent = s <= sweeps_below;
      while (is_sent && is_late(corner_word, s - 1)) {
        corner_word = corner_in.poll(s - 1);
      }
      corner = is_sent ? __uint_as_float(corner_word) : 0.f;
    }
    const float y_last = corner * u_last, x_last = -y_last * u_first;
    const Reflector h(alpha, tail_square + x_last * x_last);
    if (k > 0 && lane() == 0) up.send(s, h.beta);
    if (has_last_row()) x[3] = x_last;
    const float x_lane = lane() & 2 ? (lane() & 1 ? x[3] : x[2]) : (lane() & 1 ? x[1] : x[0]);
    const float v = h.scale * (lane() ? x_lane : h.lead);
    if (s < sweeps_below) right_out.send(s, v);
    reflector_out.send(s, v);

    // B ← B − v·zᵀ with z = Bᵀ·v. Here a lane has a column.
    const float top = sums[8];
    const float bottom = (lane() == 31 ? corner : 0.f) - y_last * __uint_as_float(right_word);
    const float middle = ((sums[0] + sums[1]) + (sums[2] + sums[3])) +
                         ((sums[4] + sums[5]) + (sums[6] + sums[7]));
    const float z = h.scale * (middle + x_last * bottom + h.lead * top);
    if (k > 0 && lane() > 0) up.send(s, top - h.scale * h.lead * z);
    own.z[lane()] = h.scale * z;
    __syncwarp();
    float scaled_z[8];
    load(scaled_z, own.z + first_column());
    if (k == 0 && lane() == 0) e[s] = flushed(h.beta);
    if (has_last_row())
#pragma unroll
      for (int j = 0; j < 8; ++j) b[3][j] = (j == 7 && lane() == 31 ? corner : 0.f) - y_last * u[j];
    subtract_outer(b, x, scaled_z);
    shift(b);
    if (has_last_row())
#pragma unroll
      for (int j = 0; j < 8; ++j) b[3][j] = 0;
  }
}

DEVICE void chase_diagonal(Position& own, const Links& links, const float* band, float* d,
                           float* reflectors, uint32_t* progress, int n, int k) {
  const int sweeps = n - k * BAND, sweeps_below = sweeps - BAND;
  const bool is_relayed = links.from_below != &own.mail;
  const Address reflector_in = word_of(own.mail.reflector, lane());
  const Address row_in = word_of(links.from_below->row, lane());
  const Address column_out = word_of(own.mail.column, first_row());
  const Address up = word_of(links.above->row, BAND - 1);

  Tile a;
  load_block(a, band, n, 1 + k * BAND, 1 + k * BAND);
  if (k == 0 && lane() == 0) d[0] = band[0];
  float* stored = reflectors + k * BAND * BAND + lane();

  for (int s = 0; s < sweeps; ++s) {
    const bool is_sent = s > 0 && s <= sweeps_below;
    uint32_t v_word, row_word;
    while (true) {
      v_word = reflector_in.poll(s), row_word = row_in.poll(s - 1);
      if (!__any_sync(FULL_WARP, is_late(v_word, s) | (is_sent & is_late(row_word, s - 1)))) break;
    }
    float* const row = contents(own.mail.row, s - 1);
    if (s > 0 && (is_relayed || !is_sent)) row[lane()] = is_sent ? __uint_as_float(row_word) : 0.f;
    __syncwarp();
    const float* const v = contents(own.mail.reflector, s);
    float v_rows[4], v_columns[8];
    load(v_columns, v + first_column());
    if (s > 0 && has_last_row()) load(a[3], row + first_column());
    if (s > 0 && has_last_column()) {
      float last[4];
      load(last, row + first_row());
#pragma unroll
      for (int i = 0; i < 4; ++i) a[i][7] = last[i];
    }
    load(v_rows, v + first_row());
    const float v_first = v[0];

    // H·A·H = A − v·wᵀ − w·vᵀ, where w = p − ½(vᵀp)·v and p = A·v.
    float p[4];
    multiply(p, a, v_columns);
    float vp = (v_rows[0] * p[0] + v_rows[1] * p[1]) + (v_rows[2] * p[2] + v_rows[3] * p[3]);
#pragma unroll
    for (int step = 1; step < 4; step *= 2) {
      vp += __shfl_xor_sync(FULL_WARP, vp, step);
#pragma unroll
      for (int i = 0; i < 4; ++i) p[i] += __shfl_xor_sync(FULL_WARP, p[i], step);
    }
    vp += __shfl_xor_sync(FULL_WARP, vp, 4);
    if (lane() % 4 == 0) store(own.p + first_row(), p);
    __syncwarp();
    vp += __shfl_xor_sync(FULL_WARP, vp, 8);
    float p_columns[8];
    load(p_columns, own.p + first_column());
    vp += __shfl_xor_sync(FULL_WARP, vp, 16);

    // That is A − v·pᵀ − q·vᵀ with q = p − (vᵀp)·v, and only q waits for the sum.
    subtract_outer(a, v_rows, p_columns);
    float q[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) q[i] = p[i] - vp * v_rows[i];
    if (lane() % 4 == 0) {
#pragma unroll
      for (int i = 0; i < 4; ++i) Address{column_out.word + i}.send(s, a[i][0] - q[i] * v_first);
    }
    if (lane() == 0) {
      const float first = a[0][0] - q[0] * v_first;
      if (k > 0) up.send(s, first);
      else if (s + 1 < n) d[s + 1] = flushed(first);
    }
    subtract_outer(a, q, v_columns);
    shift(a);

    if (reflectors) {
      *stored = __uint_as_float(v_word);
      stored += BAND;
      if (s % BAND == BAND - 1) {
        stored += (n / BAND - s / BAND - 1) * BAND * BAND;
        if ((s + 1) % (PASS_GROUPS * BAND) == 0 || s + 1 == sweeps) {
          __syncwarp();
          if (lane() == 0) red_add_release(progress + s / (PASS_GROUPS * BAND), 1);
        }
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(MAX_POSITIONS * 64, 1)
    chase(const float* band, float* d, float* e, float* reflectors, uint32_t* progress,
          Mailboxes* global_links, int n, int first_matrix) {
  DYNAMIC_SHARED(shared);
  Position* const positions = reinterpret_cast<Position*>(shared);
  const int ctas = CLUSTERED ? cluster_size() : 1, rank = CLUSTERED ? cluster_rank() : 0;
  const int warp = __shfl_sync(FULL_WARP, threadIdx.x / 32, 0), slot = warp / 2;
  const int span = ctas * (blockDim.x / 64), cluster = blockIdx.x / ctas;
  const int place = slot * ctas + rank, k = cluster * span + place, tiles = n / BAND;
  const int64_t matrix = first_matrix + blockIdx.y;
  Position& own = positions[slot];

  uint32_t* const words = reinterpret_cast<uint32_t*>(&own.mail);
  for (int i = threadIdx.x % 64; i < sizeof(Mailboxes) / 4; i += 64) words[i] = 0;
  __syncthreads();
  // The first bulge is only the column to clear, in last place. u = e₀ − e₃₁ brings it to the front.
  if (k == 0 && warp == 0 && lane() < 2) {
    contents(own.mail.right, lane())[0] = 1.f;
    contents(own.mail.right, lane())[BAND - 1] = -1.f;
  }
  if constexpr (CLUSTERED) cluster_sync();
  else __syncthreads();
  if (k >= tiles) return;

  const auto neighbour = [&](int other) {
    Mailboxes* const mail = &positions[other / ctas].mail;
    if constexpr (CLUSTERED) return peer_pointer(mail, other % ctas);
    else return mail;
  };
  Mailboxes* const ends = global_links + (matrix * (gridDim.x / ctas) + cluster) * 2;
  Links links{&own.mail, &own.mail, &own.mail, &own.mail};
  if (place > 0) links.above = neighbour(place - 1);
  else if (k > 0) links.above = ends - 1, links.from_above = ends;
  if (k + 1 < tiles) {
    if (place + 1 < span) links.below = neighbour(place + 1);
    else links.below = ends + 2, links.from_below = ends + 1;
  }
  band += matrix * n * (BAND + 1);
  if (reflectors) reflectors += matrix * blocks_before(tiles, tiles) * BAND * BAND;
  // Each of the SM's four schedulers gets both kinds of warp.
  if ((warp ^ warp >> 2) & 1)
    chase_diagonal(own, links, band, d + matrix * n, reflectors, progress, n, k);
  else
    chase_bulge(own, links, band, e + matrix * n, n, k);
}
