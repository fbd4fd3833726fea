// The rank-one merge of two solved halves of a block. LAPACK: laed1, but for the eigenvector
// update.
//
// There are four steps, with a barrier after each: sort and deflate (laed2), solve the secular
// equation (laed4), recompute z (the first half of laed3), and normalise. A lane, or a group of
// lanes, owns one eigenpair. A pole is live unless it has deflated. Only the first and last
// component of each eigenvector take part, so the whole tree of eigenvalues needs no matrix
// product.
#pragma once
#include "cluster.cuh"
#include "laed4.cuh"

#ifndef CLUSTER_SIZE
#define CLUSTER_SIZE 1  // CTAs that share a merge, each with a copy of its scratch space
#endif

// With ROUGH, a Newton–Schulz step follows, and mends what two of the passes over the poles would.
// z is not recomputed: no live weight is so small that rounding moves its root's shift by 1%. And
// the last merge, whose vectors' ends nothing needs, takes their norms from the iteration.
#ifndef ROUGH
#define ROUGH 0
#endif

// The rows of a matrix's state, and of the scratch space of a merge.
enum { COUPLING, VALUE, FIRST, LAST, STATE_ROWS };
enum { KEY, POLE, WEIGHT, EDGE, CARRIED, ORIGIN, SHIFT, SOURCE, SCRATCH_ROWS };
static_assert(STATE_ROWS == 4 && SCRATCH_ROWS == 8, "tree.py allocates this many");

struct Eigenpair {
  real value, first, last;
};

// An old vector's position in the block, and its index among the generators.
struct alignas(4) Source {
  uint16_t position, entry;
};

struct OldGenerator {
  Source source;
  real pole, numerator;
};

// `key` is indexed by a pair's old position. The rest go by slot: live poles in ascending order,
// then the deflated ones in their old order. A slot is also the new position.
struct Merge {
  real *key, *pole, *weight, *edge, *carried, *origin, *shift;
  Source* source;
  int size, half;               // `size` is short of 2 · half at the end of a matrix
  real beta;                    // the off-diagonal entry between the halves; ρ is its magnitude
  bool is_last = false;
  uint64_t* arrived = nullptr;  // in a cluster, an mbarrier for what comes before each step

  DEVICE Merge(real* scratch, int stride, int size, int half, real beta)
      : key(scratch + KEY * stride),
        pole(scratch + POLE * stride),
        weight(scratch + WEIGHT * stride),
        edge(scratch + EDGE * stride),
        carried(scratch + CARRIED * stride),
        origin(scratch + ORIGIN * stride),
        shift(scratch + SHIFT * stride),
        source(reinterpret_cast<Source*>(scratch + SOURCE * stride)),
        size(size),
        half(half),
        beta(beta) {}

  // Writes a result of this step, to every copy.
  template <typename T>
  DEVICE void publish(int step, T& entry, T value) const {
    if constexpr (CLUSTER_SIZE == 1) {
      entry = value;
    } else {
#pragma unroll
      for (int peer = 0; peer < CLUSTER_SIZE; ++peer)
        store_async(&entry, peer, value, arrived + step);
    }
  }
};

// The entry that couples the halves of the block that holds `row`; 0 if it has only one.
DEVICE real beta_at(const real* coupling, int padded, int row, int half) {
  const int middle = (row & -(2 * half)) + half;
  return middle < padded ? coupling[middle - 1] : 0;
}

DEVICE real sort_key(const Merge& merge, int position, Eigenpair pair, float negligible) {
  const bool live =
      fabs(merge.beta * (position < merge.half ? pair.last : pair.first)) > negligible;
  return live ? rint(pair.value * (1 / GRID)) * GRID : DEFLATED;
}

struct Rank {
  int overall, in_half;
};

// Where a stable sort of all keys, and one of each half, would put key[position]. The second needs
// halves of whole chunks.
template <int CHUNK>
DEVICE Rank rank_of(const real* key, int size, int half, int position, LaneGroup group) {
  const real mine = key[position], just_above = nextafter(mine, 2 * DEFLATED);
  const int own_start = position & -CHUNK;
  float below = 0, below_left = 0;  // A float count takes one instruction less for each key.
#pragma unroll 2
  for (int start = group.member * CHUNK; start < size; start += group.members * CHUNK) {
    const Chunk<CHUNK> keys = load_chunk<CHUNK>(key + start);
    const real limit = start < own_start ? just_above : mine;
#pragma unroll
    for (int k = 0; k < CHUNK; ++k) below += keys.at[k] < limit ? 1.0f : 0.0f;
    if (start < half) below_left = below;
  }
  const int counts = group.sum(int(below) + (int(below_left) << 16));
  const int left = counts >> 16, right = (counts & 0xffff) - left;
  int ties = 0;
  const Chunk<CHUNK> neighbours = load_chunk<CHUNK>(key + own_start);
#pragma unroll
  for (int k = 0; k < CHUNK - 1; ++k) ties += own_start + k < position && neighbours.at[k] == mine;
  return {left + right + ties, (position < half ? left : half + right) + ties};
}

// Step 1: sorts and deflates at once.
template <int CHUNK>
DEVICE void sort_and_deflate(const Merge& merge, int position, Eigenpair pair, LaneGroup group) {
  const Rank rank = rank_of<CHUNK>(merge.key, merge.size, merge.half, position, group);
  if (group.member != 0) return;
  const int slot = rank.overall;
  const bool left = position < merge.half, live = merge.key[position] < DEFLATED;
  const real z = left ? pair.last : merge.beta < 0 ? -pair.first : pair.first;
  merge.publish(1, merge.pole[slot],
                live ? merge.key[position] + slot * GRID : 2 * DEFLATED + slot);
  merge.publish(1, merge.weight[slot], live ? fabs(merge.beta) * z * z : 0);
  merge.publish(1, merge.edge[slot], left ? pair.first : pair.last);
  merge.publish(1, merge.carried[slot], live ? z : pair.value);
  merge.publish(1, merge.source[slot], {uint16_t(position), uint16_t(rank.in_half)});
}

// Step 2: with `pooled`, the whole warp lies within this merge.
template <int CHUNK>
DEVICE void solve_secular(const Merge& merge, int slot, LaneGroup group, bool pooled) {
  const bool live = merge.pole[slot] < DEFLATED;
  const Root root = find_root<CHUNK>(merge.pole, merge.weight, merge.size, fabs(merge.beta), slot,
                                     live && group.member == 0, pooled);
  if (group.member != 0) return;
  merge.publish(2, merge.origin[slot], root.origin);
  merge.publish(2, merge.shift[slot], live ? root.shift : 0);
  if (ROUGH && merge.is_last) merge.key[slot] = root.slope;  // for step 4
}

constexpr real DEFLATED_NUMERATOR = 0x1p-40f;

// Step 3: the z for which the computed roots are exact (Gu and Eisenstat, 1995). It makes the
// vectors orthogonal however close the roots are. Only member 0 of a group gets the result.
template <int CHUNK>
DEVICE OldGenerator gu_eisenstat_weight(const Merge& merge, int slot, LaneGroup group) {
  const real mine = merge.pole[slot];
  const bool live = mine < DEFLATED;
  real product = 1;
  if (!ROUGH && __any_sync(FULL_WARP, live)) {
    for_each_live_chunk<CHUNK>(
        merge.pole, merge.size, group, [&](int start, const Chunk<CHUNK>& poles) {
          const Chunk<CHUNK> origins = load_chunk<CHUNK>(merge.origin + start);
          const Chunk<CHUNK> shifts = load_chunk<CHUNK>(merge.shift + start);
#pragma unroll
          for (int k = 0; k < CHUNK; ++k) {
            // Only a pole's distance from itself is below GRID, which is multiplied back in.
            const real spacing = fmax(fabs(poles.at[k] - mine), GRID);
            product *= (origins.at[k] - mine + shifts.at[k]) * reciprocal(spacing);
          }
        });
    product = group.product(product);
  }
  if (group.member != 0) return {};
  const Source source = merge.source[slot];
  const real weight = ROUGH ? merge.weight[slot] : fabs(product) * GRID;
  const real z = copysign(square_root(weight), merge.carried[slot]);
  // An old vector has a first or a last component, never both. The sign of `edge` now says which,
  // and its own sign moves to the weight: that saves step 4 a quarter of its loads.
  const real edge = merge.edge[slot];
  const real marked = source.position < merge.half ? fabs(edge) : -fabs(edge);
  merge.publish(3, merge.weight[slot], !live ? 0 : edge < 0 ? -z : z);
  merge.publish(3, merge.edge[slot], live ? marked : edge);
  return {source, mine, live ? z : DEFLATED_NUMERATOR};
}

// Step 4: the new vector's norm and its two ends.
template <int CHUNK>
DEVICE NewGenerator finish_pair(const Merge& merge, int slot, LaneGroup group, Eigenpair& pair) {
  const bool live = merge.pole[slot] < DEFLATED;
  const real origin = merge.origin[slot], shift = merge.shift[slot];
  const real scale = reciprocal(live ? shift : real(0.5));
  real square = 0, sum = 0, difference = 0;
  if (ROUGH && merge.is_last) {
    square = merge.key[slot];
  } else if (__any_sync(FULL_WARP, live)) {
    for_each_live_chunk<CHUNK>(
        merge.pole, merge.size, group, [&](int start, const Chunk<CHUNK>& poles) {
          const Chunk<CHUNK> weights = load_chunk<CHUNK>(merge.weight + start);
          const Chunk<CHUNK> edges = load_chunk<CHUNK>(merge.edge + start);
#pragma unroll
          for (int k = 0; k < CHUNK; ++k) {
            const real entry =
                weights.at[k] * reciprocal(fma(poles.at[k] - origin, scale, real(-1)));
            square = fma(entry, entry, square);
            sum = fma(entry, fabs(edges.at[k]), sum);
            difference = fma(entry, edges.at[k], difference);
          }
        });
    square = group.sum(square), sum = group.sum(sum), difference = group.sum(difference);
  }
  if (!live) {
    const bool left = merge.source[slot].position < merge.half;
    pair = {merge.carried[slot], left ? merge.edge[slot] : 0, left ? 0 : merge.edge[slot]};
    return {origin, 1 / DEFLATED_NUMERATOR, DEFLATED_NUMERATOR};
  }
  const real norm = square_root(square), halved = reciprocal(2 * norm);
  pair = {origin - slot * GRID + shift, (sum + difference) * halved, (sum - difference) * halved};
  return {origin, norm * scale, -norm};
}

// All four steps, for a merge whose scratch space is in shared memory and whose pairs have a group
// each. Whole warps may be `idle`. `barrier(step)` waits for what all pairs publish in that step.
template <int CHUNK, typename Barrier>
DEVICE NewGenerator merge_in_shared(const Merge& merge, int position, LaneGroup group, bool idle,
                                    float negligible, Eigenpair& pair, OldGenerator& old_generator,
                                    Barrier barrier) {
  if (!idle && group.member == 0)
    merge.publish(0, merge.key[position], sort_key(merge, position, pair, negligible));
  barrier(0);
  if (!idle) sort_and_deflate<CHUNK>(merge, position, pair, group);
  barrier(1);
  if (!idle) solve_secular<CHUNK>(merge, position, group, merge.half >= 32);
  barrier(2);
  if (!idle) old_generator = gu_eisenstat_weight<CHUNK>(merge, position, group);
  barrier(3);
  return idle ? NewGenerator{} : finish_pair<CHUNK>(merge, position, group, pair);
}

// The bytes that a pair publishes in each step.
DEVICE int published_bytes(int step) {
  return step == 1 ? 4 * sizeof(real) + sizeof(Source) : (step ? 2 : 1) * sizeof(real);
}

// `generators` points at the block's first column.
DEVICE void store_old_generator(real* generators, int padded, OldGenerator old_generator) {
  generators += old_generator.source.entry;
  generators[OLD_POLE * padded] = old_generator.pole;
  generators[OLD_NUMERATOR * padded] = old_generator.numerator;
  generators[OLD_SOURCE * padded] = old_generator.source.position;
}

DEVICE void store_new_generator(real* generators, int padded, int slot,
                                NewGenerator new_generator) {
  generators[NEW_ORIGIN * padded + slot] = new_generator.origin;
  generators[NEW_SLOPE * padded + slot] = new_generator.slope;
  generators[NEW_OFFSET * padded + slot] = new_generator.offset;
}

DEVICE Eigenpair load_pair(const real* state, int padded, int row) {
  return {state[VALUE * padded + row], state[FIRST * padded + row], state[LAST * padded + row]};
}

DEVICE void store_pair(real* state, int padded, int row, Eigenpair pair) {
  state[VALUE * padded + row] = pair.value;
  state[FIRST * padded + row] = pair.first;
  state[LAST * padded + row] = pair.last;
}

// Copies a row to shared memory. The caller's barrier follows.
DEVICE real* stage(real* shared, const real* global, int size) {
  constexpr int WIDTH = 16 / sizeof(real);
#pragma unroll 4
  for (int start = threadIdx.x * WIDTH; start < size; start += blockDim.x * WIDTH)
    *reinterpret_cast<Chunk<WIDTH>*>(shared + start) = load_chunk<WIDTH>(global + start);
  return shared;
}
