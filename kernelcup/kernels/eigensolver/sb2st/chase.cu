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
//   d, e        [batch, n + 1]
//   reflectors  see layout.cuh; or null
//   progress    [passes], zeros: counts the positions that have stored a pass's reflectors
//   links       [batch, clusters, 2] Mailboxes, zeros: those of each cluster's two ends
#include "approximate.cuh"
#include "cluster.cuh"
#include "hints.cuh"
#include "mailbox.cuh"

#ifndef CLUSTERED
#define CLUSTERED HAS_TMA
#endif

constexpr int MAX_POSITIONS = 8, RELAYS = 3;
constexpr float NEGLIGIBLE = 1e-15f;  // The band's largest entry is at least 2⁻⁷.

// Lane 4r + c holds rows 4r to 4r + 3 and columns 8c to 8c + 7 of a block.
typedef float Tile[4][8];

struct Lane {
  int index;

  DEVICE int first_row() const { return index & ~3; }
  DEVICE int first_column() const { return index % 4 * 8; }
  DEVICE bool has_last_row() const { return index >= 28; }
  DEVICE bool has_last_column() const { return (index & 3) == 3; }
};

// What follows a position's mailboxes in shared memory.
constexpr int SHARES_PITCH = BAND + 4;
enum {
  SHARES = MAIL_WORDS,             // each row of lanes' share of xᵀ·B
  TOP = SHARES + 8 * SHARES_PITCH,  // B's first row
  Z = TOP + BAND,
  P = Z + BAND,
  BULGE_COLUMN = P + BAND,  // the blocks' first columns
  DIAGONAL_COLUMN = BULGE_COLUMN + BAND,
  POSITION_WORDS = DIAGONAL_COLUMN + BAND,
};

// That memory, moved to a lane's own entry of a vector, to its rows and to its columns.
struct Views {
  float *whole, *entry, *rows, *columns;

  DEVICE Views(float* own, Lane lane)
      : whole(kept(own)), entry(kept(own + lane.index)), rows(kept(own + lane.first_row())),
        columns(kept(own + lane.first_column())) {}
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

DEVICE float entry_of_band(const float* band, int n, int row, int column) {
  const int low = min(row, column), high = max(row, column);
  return low >= 0 && high < n && high - low <= BAND ? band[low * (BAND + 1) + high - low] : 0.f;
}

DEVICE void load_block(Tile& tile, Lane lane, const float* band, int n, int top, int left) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 8; ++j)
      tile[i][j] = entry_of_band(band, n, top + lane.first_row() + i, left + lane.first_column() + j);
}

// Rounds to zero what is under 10⁻³⁰. The phase bit makes a subnormal of a zero, and if that got into
// a reflector, the sweeps would let it grow, as Lanczos steps do, until the padding had moved inside.
DEVICE float flushed(float value) { return (value + 0x1p-75f) - 0x1p-75f; }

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


DEVICE float entry_of(const float (&rows)[4], Lane lane) {
  return lane.index & 2 ? (lane.index & 1 ? rows[3] : rows[2]) : (lane.index & 1 ? rows[1] : rows[0]);
}

DEVICE void store_first_column(float* rows, const Tile& tile, Lane lane) {
  const float column[4] = {tile[0][0], tile[1][0], tile[2][0], tile[3][0]};
  if ((lane.index & 3) == 0) store(rows, column);
}

// The sweeps of the warp that holds the bulge B.
struct BulgeWarp {
  Tile b;
  Lane lane;
  Views own;
  float *shares, *down, *up;
  uint32_t has_above;

  DEVICE void sweep(Turn turn, uint32_t has_below, float* e) {
    store_first_column(own.rows + BULGE_COLUMN, b, lane);
    float u[8], u_entry;
    while (__any_sync(FULL_WARP, poll(u_entry, own.entry + RIGHT, turn) & has_above)) continue;
    __syncwarp();
    load(u, own.columns + RIGHT + turn.slot * BAND);
    const float u_first = own.whole[RIGHT + turn.slot * BAND], u_last = own.whole[RIGHT + turn.slot * BAND + BAND - 1];
    float x[4];
    load(x, own.rows + BULGE_COLUMN);

    // B ← B·(I − u·uᵀ), whose first column x gives the reflector. The last column comes late. So
    // does the last row, which is zero but for the corner.
    float y[4], column[4];
    if (lane.has_last_column()) u[7] = 0;
    multiply(y, b, u);
    if (lane.has_last_column()) u[7] = u_last;
    uint32_t late = poll(column, own.rows + COLUMN, turn);
    sum_rows(y);
    while (__any_sync(FULL_WARP, late & 1)) late = poll(column, own.rows + COLUMN, turn);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      y[i] += column[i] * u_last;
      x[i] -= y[i] * u_first;
      if (lane.has_last_column()) b[i][7] = column[i];
    }
    const float first = x[0];
    if (lane.index < 4) x[0] = 0;
    if (lane.has_last_row()) x[3] = 0;
    float tail_square = (x[0] * x[0] + x[1] * x[1]) + (x[2] * x[2] + x[3] * x[3]);
    tail_square += __shfl_xor_sync(FULL_WARP, tail_square, 4);
    const float alpha = __shfl_sync(FULL_WARP, first, 0);
    subtract_outer(b, y, u);
    tail_square += __shfl_xor_sync(FULL_WARP, tail_square, 8);
    float sums[9], corner;
    late = poll(corner, own.whole + CORNER, turn);
    tail_square += __shfl_xor_sync(FULL_WARP, tail_square, 16);
#pragma unroll
    for (int i = 0; i < 4; ++i) x[i] = flushed(x[i]);
    const float x_entry = entry_of(x, lane);
    while (__any_sync(FULL_WARP, late & has_below)) late = poll(corner, own.whole + CORNER, turn);

    const float y_last = corner * u_last, last = corner * (-u_last * u_first);
    const Reflector h(alpha, tail_square + last * last);
    const float x_last = flushed(last);
    if (has_above && lane.index == 0) send(up, turn.next(), h.beta);
    float share[8];
#pragma unroll
    for (int j = 0; j < 8; ++j)
      share[j] = x[0] * b[0][j] + x[1] * b[1][j] + x[2] * b[2][j] + x[3] * b[3][j];
    if (lane.index < 4) store(own.columns + TOP, b[0]);
    store(shares, share);
    const float v = h.scale * (lane.index == 0 ? h.lead : lane.index == 31 ? x_last : x_entry);
    if (has_below) send(down, turn, v);
    send_locally(own.entry + REFLECTOR, turn, v);

    // B ← B − v·zᵀ with z = Bᵀ·v. Here a lane has a column.
    __syncwarp();
#pragma unroll
    for (int r = 0; r < 9; ++r) sums[r] = own.entry[SHARES + r * SHARES_PITCH];
    const float top = sums[8], bottom = (lane.index == 31 ? corner : 0.f) - y_last * u_entry;
    const float middle = ((sums[0] + sums[1]) + (sums[2] + sums[3])) +
                         ((sums[4] + sums[5]) + (sums[6] + sums[7]));
    const float scaled_z = h.scale * h.scale * (middle + x_last * bottom + h.lead * top);
    own.entry[Z] = scaled_z;
    if (has_above && lane.index > 0) send(up, turn.next(), top - h.lead * scaled_z);
    __syncwarp();
    float z[8];
    load(z, own.columns + Z);
    const float offdiagonal = flushed(h.beta);
    if (!has_above) *e = offdiagonal;
    x[3] = lane.has_last_row() ? x_last : x[3];
#pragma unroll
    for (int j = 0; j < 8; ++j)
      b[3][j] = lane.has_last_row() ? (j == 7 && lane.index == 31 ? corner : 0.f) - y_last * u[j] : b[3][j];
    subtract_outer(b, x, z);
    shift(b);
  }
};

// The sweeps of the warp that holds the diagonal block A.
struct DiagonalWarp {
  Tile a;
  Lane lane;
  Views own;
  float *column, *up;
  uint32_t has_above;

  DEVICE void sweep(Turn turn, uint32_t has_below, float* d, float* stored, bool keeps) {
    store_first_column(own.rows + DIAGONAL_COLUMN, a, lane);
    float v_entry, row_entry, v_columns[8], v_rows[4], last[4];
    while (__any_sync(FULL_WARP, poll(row_entry, own.entry + ROW, turn) & has_below |
                                     poll(v_entry, own.entry + REFLECTOR, turn) & 1))
      continue;
    __syncwarp();
    const int slot = turn.slot * BAND;
    load(v_columns, own.columns + REFLECTOR + slot);
    if (lane.has_last_row()) load(a[3], own.columns + ROW + slot);
    load(last, own.rows + ROW + slot);
    load(v_rows, own.rows + REFLECTOR + slot);
    const float v_first = own.whole[REFLECTOR + slot];
    const float a_entry = *(lane.index == 31 ? own.whole + ROW + slot : own.entry + DIAGONAL_COLUMN);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (lane.has_last_column()) a[i][7] = last[i];

    // H·A·H = A − v·pᵀ − q·vᵀ, where p = A·v and q = p − (vᵀp)·v.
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
    const float p_entry = entry_of(p, lane);
    own.entry[P] = p_entry;
    __syncwarp();
    vp += __shfl_xor_sync(FULL_WARP, vp, 8);
    float p_columns[8];
    const float p_first = own.whole[P];
    load(p_columns, own.columns + P);
    vp += __shfl_xor_sync(FULL_WARP, vp, 16);

    // The first column goes ahead.
    const float first = a_entry - v_entry * p_first - p_entry * v_first + vp * (v_entry * v_first);
    send_locally(column, turn.next(), first);
    if (has_above && lane.index == 0) send(up, turn.next(), first);
    const float diagonal = flushed(first);
    if (!has_above && lane.index == 0) *d = diagonal;
    if (keeps) *stored = v_entry;
    float q[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) q[i] = p[i] - vp * v_rows[i];
    subtract_outer(a, v_rows, p_columns);
    subtract_outer(a, q, v_columns);
    shift(a);
  }
};

// In a position's last group of sweeps there is nothing below it but zeros.
DEVICE void clear_slots(float* entry) {
  __syncwarp();
  entry[0] = entry[BAND] = 0;
  __syncwarp();
}

extern "C" __global__ void __launch_bounds__(32 * (2 * MAX_POSITIONS + RELAYS), 1)
    chase(const float* band, float* d, float* e, float* reflectors, uint32_t* progress,
          float* links, int n, int first_matrix, int positions) {
  DYNAMIC_SHARED(shared);
  const Lane lane{kept(threadIdx.x % 32)};
  const int ctas = CLUSTERED ? cluster_size() : 1, rank = CLUSTERED ? cluster_rank() : 0;
  const int span = ctas * positions, cluster = blockIdx.x / ctas, tiles = n / BAND;
  // Each of the SM's four schedulers gets both kinds of warp. Relays serve the cluster's two ends.
  const int warp = warp_index(), relay_index = warp - 2 * positions;
  const bool is_relay = relay_index >= 0, is_diagonal = (warp ^ warp >> 2) & 1;
  const int place = is_relay ? (relay_index ? span - 1 : 0) : warp / 2 * ctas + rank;
  const int k = cluster * span + place, groups = tiles - k, top = 1 + k * BAND;
  const int64_t matrix = first_matrix + blockIdx.y;
  const auto memory_of = [&](int other) {
    return reinterpret_cast<float*>(shared) + other / ctas * POSITION_WORDS;
  };
  float* const own = memory_of(place);
  band += matrix * n * (BAND + 1);

  for (int i = threadIdx.x; i < positions * POSITION_WORDS; i += blockDim.x) memory_of(0)[i] = 0;
  if constexpr (CLUSTERED) cluster_sync();
  else __syncthreads();

  float* const ends = links + (matrix * (gridDim.x / ctas) + cluster) * 2 * MAIL_WORDS;
  const auto neighbour = [&](int other) {
    if (other < 0) return ends - MAIL_WORDS;
    if (other == span || cluster * span + other >= tiles) return ends + 2 * MAIL_WORDS;
    if constexpr (CLUSTERED) return peer_pointer(memory_of(other), other % ctas);
    else return memory_of(other);
  };

  if (groups <= 0 || place % ctas != rank) {
  } else if (is_relay) {
    const int box = relay_index == 0 ? RIGHT : relay_index == 1 ? ROW : CORNER;
    const float* const source = ends + (box == RIGHT ? 0 : MAIL_WORDS) + box;
    const int count = box == RIGHT ? (k > 0) * groups * BAND : (groups - 1) * BAND;
    relay(source + (box == CORNER ? 0 : lane.index), own + box + lane.index, count);
  } else if (is_diagonal) {
    DiagonalWarp self{{}, lane, {own, lane}, kept(own + COLUMN + (lane.index + 31) % 32),
                      neighbour(place - 1) + ROW + BAND - 1, k > 0};
    load_block(self.a, lane, band, n, top, top);
    // The first sweep's messages come from the band.
    send_locally(own + COLUMN + lane.index, FIRST_TURN, entry_of_band(band, n, top + lane.index, top - 1));
    if (k > 0) {
      float* const above = neighbour(place - 1);
      send(above + ROW + lane.index, FIRST_TURN, entry_of_band(band, n, top - 1, top - BAND + lane.index));
      if (lane.index == 0) send(above + CORNER, FIRST_TURN, entry_of_band(band, n, top - 1, top - 1 - BAND));
    }
    d += matrix * (n + 1);
    if (k == 0 && lane.index == 0) d[0] = band[0];
    for (int group = 0; group < groups; ++group) {
      const uint32_t has_below = group + 1 < groups;
      if (!has_below) clear_slots(self.own.entry + ROW);
      const int64_t block = matrix * blocks_before(tiles, tiles) + blocks_before(group, tiles) + k;
      float* stored = reflectors + block * BAND * BAND + lane.index;
#pragma unroll 1
      for (uint32_t pair = 1; pair <= BAND / 2; ++pair, d += 2, stored += 2 * BAND) {
        self.sweep({0, pair & 1}, has_below, d + 1, stored, reflectors);
        self.sweep({1, pair & 1}, has_below, d + 2, stored + BAND, reflectors);
      }
      if (reflectors && ((group + 1) % PASS_GROUPS == 0 || !has_below)) {
        __syncwarp();
        if (lane.index == 0) red_add_release(progress + group / PASS_GROUPS, 1);
      }
    }
  } else {
    // Lane 0 sends up the first entry of a row, and the others the rest.
    BulgeWarp self{{}, lane, {own, lane}, kept(own + SHARES + lane.index / 4 * SHARES_PITCH + lane.first_column()),
                   neighbour(place + 1) + RIGHT + lane.index,
                   neighbour(place - 1) + (lane.index ? ROW + lane.index - 1 : CORNER), k > 0};
    load_block(self.b, lane, band, n, top, top - BAND);
    // The first bulge is only the column to clear, in last place. u = e₀ − e₃₁ makes it the first.
    if (k == 0) own[RIGHT + lane.index] = own[RIGHT + BAND + lane.index] = (lane.index == 0) - (lane.index == 31);
    e += matrix * (n + 1);
    for (int group = 0; group < groups; ++group) {
      const uint32_t has_below = group + 1 < groups;
      if (!has_below) clear_slots(self.own.entry + CORNER);
#pragma unroll 1
      for (uint32_t pair = 1; pair <= BAND / 2; ++pair, e += 2) {
        self.sweep({0, pair & 1}, has_below, e);
        self.sweep({1, pair & 1}, has_below, e + 1);
      }
    }
  }
  if constexpr (CLUSTERED) cluster_sync();
}
