// Reduces a symmetric band to tridiagonal form by bulge chasing, as a systolic array.
//
// Sweep s clears column s. Its reflector at position k, H = I − v·vᵀ, acts on the BAND indices from
// s + 1 + k·BAND. Two warps own a position for good, and hold those rows in registers: one the
// diagonal block, and one the bulge. After each sweep both move down the diagonal by one row and
// column. So a position passes only a reflector down, and a row up.
//
// The last position ends first, so a cluster deals its positions to its CTAs in turn. Clusters talk
// through `links`, and must all be resident.
//
//   grid        (CTAs of a matrix, matrices)
//   block       two warps for each of `positions`, and RELAYS more if there are several clusters
//   band        [batch, n, BAND + 1], with A[j + k][j] at [j][k]; n is a multiple of BAND
//   d, e        [batch, n + 1]
//   reflectors  see layout.cuh; or null
//   progress    zeros: for each pass, the number of positions that have stored its reflectors
//   links       [batch, clusters, 2, MAIL_WORDS], zeros: mailboxes for each cluster's two ends
#include "bulge.cuh"
#include "cluster.cuh"
#include "diagonal.cuh"

#ifndef CLUSTERED
#define CLUSTERED HAS_TMA
#endif

constexpr int MAX_POSITIONS = 8, RELAYS = 3;

DEVICE float entry_of_band(const float* band, int n, int row, int column) {
  const int low = min(row, column), high = max(row, column);
  return low >= 0 && high < n && high - low <= BAND ? band[low * (BAND + 1) + high - low] : 0.f;
}

DEVICE void load_block(Tile& tile, Lane lane, const float* band, int n, int top, int left) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 8; ++j)
      tile[i][j] =
          entry_of_band(band, n, top + lane.first_row() + i, left + lane.first_column() + j);
}

// In a position's last group of sweeps there is nothing below it but zeros.
DEVICE void clear_slots(float* entry) {
  __syncwarp();
  entry[0] = entry[BAND] = 0;
  __syncwarp();
}

// A position of one matrix.
struct Place {
  const float* band;
  int n, k;
  float *own, *above, *below;  // mailboxes
  Lane lane;

  DEVICE int groups() const { return n / BAND - k; }
  DEVICE int top() const { return 1 + k * BAND; }
};

DEVICE void chase_bulge(const Place& at, float* e) {
  const Lane lane = at.lane;
  float* const shares = at.own + SHARES + lane.index / 4 * SHARES_PITCH + lane.first_column();
  // Lane 0 sends up the first entry of a row, and the others the rest.
  BulgeWarp warp{{},
                 lane,
                 {at.own, lane},
                 kept(shares),
                 at.below + RIGHT + lane.index,
                 at.above + (lane.index ? ROW + lane.index - 1 : CORNER),
                 at.k > 0};
  load_block(warp.b, lane, at.band, at.n, at.top(), at.top() - BAND);
  // The first bulge is only the column to clear, in last place. u = e₀ − e₃₁ makes it the first.
  if (at.k == 0)
    warp.own.entry[RIGHT] = warp.own.entry[RIGHT + BAND] = (lane.index == 0) - (lane.index == 31);
  for (int group = 0; group < at.groups(); ++group) {
    const uint32_t has_below = group + 1 < at.groups();
    if (!has_below) clear_slots(warp.own.entry + CORNER);
#pragma unroll 1
    for (uint32_t pair = 1; pair <= BAND / 2; ++pair, e += 2) {
      warp.sweep({0, pair & 1}, has_below, e);
      warp.sweep({1, pair & 1}, has_below, e + 1);
    }
  }
}

DEVICE void send_first_messages(const Place& at) {
  const auto entry = [&](int row, int column) { return entry_of_band(at.band, at.n, row, column); };
  const int lane = at.lane.index, before = at.top() - 1;
  send_locally(at.own + COLUMN + lane, FIRST_TURN, entry(before + 1 + lane, before));
  if (at.k == 0) return;
  send(at.above + ROW + lane, FIRST_TURN, entry(before, before + 1 - BAND + lane));
  if (lane == 0) send(at.above + CORNER, FIRST_TURN, signed_square(entry(before, before - BAND)));
}

DEVICE void chase_diagonal(const Place& at, float* d, float* reflectors, uint32_t* progress) {
  const Lane lane = at.lane;
  DiagonalWarp warp{{},
                    lane,
                    {at.own, lane},
                    kept(at.own + COLUMN + (lane.index + 31) % 32),
                    at.above + ROW + BAND - 1,
                    at.k > 0};
  load_block(warp.a, lane, at.band, at.n, at.top(), at.top());
  send_first_messages(at);
  if (at.k == 0 && lane.index == 0) d[0] = at.band[0];
  for (int group = 0; group < at.groups(); ++group) {
    const uint32_t has_below = group + 1 < at.groups();
    if (!has_below) clear_slots(warp.own.entry + ROW);
    float* stored = reflectors + (blocks_before(group, at.n / BAND) + at.k) * BAND * BAND;
    stored += lane.index;
#pragma unroll 1
    for (uint32_t pair = 1; pair <= BAND / 2; ++pair, d += 2, stored += 2 * BAND) {
      warp.sweep({0, pair & 1}, has_below, d + 1, stored, reflectors);
      warp.sweep({1, pair & 1}, has_below, d + 2, stored + BAND, reflectors);
    }
    if (reflectors && ((group + 1) % PASS_GROUPS == 0 || !has_below)) {
      __syncwarp();
      if (lane.index == 0) red_add_release(progress + group / PASS_GROUPS, 1);
    }
  }
}

// Fills one mailbox of a position at a cluster's end from `ends`, in global memory.
DEVICE void relay_box(const Place& at, const float* ends, int box) {
  const float* const source = ends + (box == RIGHT ? 0 : MAIL_WORDS) + box;
  const int groups = box == RIGHT ? (at.k > 0) * at.groups() : at.groups() - 1;
  relay(source + (box == CORNER ? 0 : at.lane.index), at.own + box + at.lane.index, groups * BAND);
}

extern "C" __global__ void __launch_bounds__(32 * (2 * MAX_POSITIONS + RELAYS), 1)
    chase(const float* band, float* d, float* e, float* reflectors, uint32_t* progress,
          float* links, int n, int first_matrix, int positions) {
  DYNAMIC_SHARED(shared);
  float* const memory = reinterpret_cast<float*>(shared);
  for (int i = threadIdx.x; i < positions * POSITION_WORDS; i += blockDim.x) memory[i] = 0;
  if constexpr (CLUSTERED)
    cluster_sync();
  else
    __syncthreads();

  const int ctas = CLUSTERED ? cluster_size() : 1, rank = CLUSTERED ? cluster_rank() : 0;
  const int span = ctas * positions, cluster = blockIdx.x / ctas, tiles = n / BAND;
  const int64_t matrix = first_matrix + blockIdx.y;
  float* const ends = links + (matrix * (gridDim.x / ctas) + cluster) * 2 * MAIL_WORDS;
  // The mailboxes of the cluster's i-th position.
  const auto mailboxes = [&](int i) {
    if (i < 0) return ends - MAIL_WORDS;
    if (i == span) return ends + 2 * MAIL_WORDS;
    float* const local = memory + i / ctas * POSITION_WORDS;
    if constexpr (CLUSTERED)
      return peer_pointer(local, i % ctas);
    else
      return local;
  };

  const int warp = warp_index(), relay = warp - 2 * positions;
  const int i = relay < 0 ? warp / 2 * ctas + rank : relay == 0 ? 0 : span - 1;
  const Place at{band + matrix * n * (BAND + 1),
                 n,
                 cluster * span + i,
                 memory + i / ctas * POSITION_WORDS,
                 mailboxes(i - 1),
                 mailboxes(i + 1),
                 {kept(threadIdx.x % 32)}};
  if (at.k < tiles && i % ctas == rank) {
    if (reflectors) reflectors += matrix * blocks_before(tiles, tiles) * BAND * BAND;
    if (relay >= 0) relay_box(at, ends, relay == 0 ? RIGHT : relay == 1 ? ROW : CORNER);
    // Each of the SM's four schedulers gets both kinds of warp.
    else if ((warp ^ warp >> 2) & 1)
      chase_diagonal(at, d + matrix * (n + 1), reflectors, progress);
    else
      chase_bulge(at, e + matrix * (n + 1));
  }
  if constexpr (CLUSTERED) cluster_sync();
}
