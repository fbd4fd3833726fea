// Joining two solved halves of a block, in four steps with a barrier after each. A lane (or a team
// of lanes) owns one eigenpair. Only the first and last component of each eigenvector take part,
// so the whole tree of eigenvalues needs no matrix product.
#pragma once
#include "cluster.cuh"
#include "secular.cuh"

#ifndef CLUSTER
#define CLUSTER 1  // thread blocks that share a join, each with a copy of its scratch space
#endif

// The rows of a matrix's state, and of the scratch space of a join.
enum { COUPLING, VALUE, FIRST, LAST, STATE_ROWS };
enum { KEY, POLE, WEIGHT, EDGE, CARRIED, ORIGIN, SHIFT, SOURCE, SCRATCH_ROWS };

struct Eigenpair {
  real value, first, last;
};

// An old vector's position in the block, and its entry in the recipe.
struct alignas(4) Source {
  uint16_t position, entry;
};

struct Ingredient {
  Source source;
  real pole, numerator;
};

// `key` is indexed by a pair's old position. The rest go by slot: live poles in ascending order,
// then the deflated ones in their old order. A slot is also the new position.
struct Join {
  real *key, *pole, *weight, *edge, *carried, *origin, *shift;
  Source* source;
  int size, half;  // `size` is short of 2 · half at the end of a matrix
  real tear;
  uint64_t* arrived = nullptr;  // in a cluster, an mbarrier for what comes before each step

  DEVICE Join(real* scratch, int stride, int size, int half, real tear)
      : key(scratch + KEY * stride), pole(scratch + POLE * stride),
        weight(scratch + WEIGHT * stride), edge(scratch + EDGE * stride),
        carried(scratch + CARRIED * stride), origin(scratch + ORIGIN * stride),
        shift(scratch + SHIFT * stride),
        source(reinterpret_cast<Source*>(scratch + SOURCE * stride)),
        size(size), half(half), tear(tear) {}

  // Writes a result of this step, to every copy.
  template <typename T>
  DEVICE void publish(int step, T& entry, T value) const {
    if constexpr (CLUSTER == 1) {
      entry = value;
    } else {
#pragma unroll
      for (int peer = 0; peer < CLUSTER; ++peer) store_async(&entry, peer, value, arrived + step);
    }
  }
};

// The entry that couples the halves of the block that holds `row`; 0 if it has only one.
DEVICE real tear_at(const real* coupling, int padded, int row, int half) {
  const int middle = (row & -(2 * half)) + half;
  return middle < padded ? coupling[middle - 1] : 0;
}

DEVICE real sort_key(const Join& join, int position, Eigenpair pair, float negligible) {
  const bool live = fabs(join.tear * (position < join.half ? pair.last : pair.first)) > negligible;
  return live ? rint(pair.value * (1 / GRID)) * GRID : DEFLATED;
}

struct Rank {
  int overall, in_half;
};

// Where a stable sort of all keys, and one of each half, would put key[position]. The second needs
// halves of whole chunks.
template <int CHUNK>
DEVICE Rank rank_of(const real* key, int size, int half, int position, Team team) {
  const real mine = key[position], just_above = nextafter(mine, 2 * DEFLATED);
  const int own_start = position & -CHUNK;
  float below = 0, below_left = 0;  // A float count takes one instruction less for each key.
#pragma unroll 2
  for (int start = team.member * CHUNK; start < size; start += team.members * CHUNK) {
    const Chunk<CHUNK> keys = load_chunk<CHUNK>(key + start);
    const real limit = start < own_start ? just_above : mine;
#pragma unroll
    for (int k = 0; k < CHUNK; ++k) below += keys.at[k] < limit ? 1.0f : 0.0f;
    if (start < half) below_left = below;
  }
  const int counts = team.sum(int(below) + (int(below_left) << 16));
  const int left = counts >> 16, right = (counts & 0xffff) - left;
  int ties = 0;
  const Chunk<CHUNK> neighbours = load_chunk<CHUNK>(key + own_start);
#pragma unroll
  for (int k = 0; k < CHUNK - 1; ++k) ties += own_start + k < position && neighbours.at[k] == mine;
  return {left + right + ties, (position < half ? left : half + right) + ties};
}

// Step 1: sorts and deflates at once.
template <int CHUNK>
DEVICE void place_pole(const Join& join, int position, Eigenpair pair, Team team) {
  const Rank rank = rank_of<CHUNK>(join.key, join.size, join.half, position, team);
  if (team.member != 0) return;
  const int slot = rank.overall;
  const bool left = position < join.half, live = join.key[position] < DEFLATED;
  const real z = left ? pair.last : join.tear < 0 ? -pair.first : pair.first;
  join.publish(1, join.pole[slot], live ? join.key[position] + slot * GRID : 2 * DEFLATED + slot);
  join.publish(1, join.weight[slot], live ? fabs(join.tear) * z * z : 0);
  join.publish(1, join.edge[slot], left ? pair.first : pair.last);
  join.publish(1, join.carried[slot], live ? z : pair.value);
  join.publish(1, join.source[slot], {uint16_t(position), uint16_t(rank.in_half)});
}

// Step 2: with `pooled`, the whole warp lies within this join.
template <int CHUNK>
DEVICE void place_root(const Join& join, int slot, Team team, bool pooled) {
  const bool live = join.pole[slot] < DEFLATED;
  const Root root = find_root<CHUNK>(join.pole, join.weight, join.size, fabs(join.tear), slot,
                                     live && team.member == 0, pooled);
  if (team.member != 0) return;
  join.publish(2, join.origin[slot], root.origin);
  join.publish(2, join.shift[slot], live ? root.shift : 0);
}

constexpr real DEFLATED_NUMERATOR = 0x1p-40f;

// Step 3: the z for which the computed roots are exact (Gu and Eisenstat, 1995). It makes the
// vectors orthogonal however close the roots are. Only member 0 of a team gets the result.
template <int CHUNK>
DEVICE Ingredient refit_weight(const Join& join, int slot, Team team) {
  const real mine = join.pole[slot];
  const bool live = mine < DEFLATED;
  real product = 1;
  if (__any_sync(FULL_WARP, live)) {
    sweep<CHUNK>(join.pole, join.size, team, [&](int start, const Chunk<CHUNK>& poles) {
      const Chunk<CHUNK> origins = load_chunk<CHUNK>(join.origin + start);
      const Chunk<CHUNK> shifts = load_chunk<CHUNK>(join.shift + start);
#pragma unroll
      for (int k = 0; k < CHUNK; ++k) {
        // Only a pole's distance from itself is below GRID, which is multiplied back in.
        const real spacing = fmax(fabs(poles.at[k] - mine), GRID);
        product *= (origins.at[k] - mine + shifts.at[k]) * reciprocal(spacing);
      }
    });
    product = team.product(product);
  }
  if (team.member != 0) return {};
  const Source source = join.source[slot];
  const real z = copysign(square_root(fabs(product) * GRID), join.carried[slot]);
  // An old vector has a first or a last component, never both. The sign of `edge` now says which,
  // and its own sign moves to the weight: that saves step 4 a quarter of its loads.
  const real edge = join.edge[slot];
  const real marked = source.position < join.half ? fabs(edge) : -fabs(edge);
  join.publish(3, join.weight[slot], !live ? 0 : edge < 0 ? -z : z);
  join.publish(3, join.edge[slot], live ? marked : edge);
  return {source, mine, live ? z : DEFLATED_NUMERATOR};
}

// Step 4: the new vector's norm and its two ends.
template <int CHUNK>
DEVICE Mixture finish_pair(const Join& join, int slot, Team team, Eigenpair& pair) {
  const bool live = join.pole[slot] < DEFLATED;
  const real origin = join.origin[slot], shift = join.shift[slot];
  const real scale = reciprocal(live ? shift : real(0.5));
  real square = 0, sum = 0, difference = 0;
  if (__any_sync(FULL_WARP, live)) {
    sweep<CHUNK>(join.pole, join.size, team, [&](int start, const Chunk<CHUNK>& poles) {
      const Chunk<CHUNK> weights = load_chunk<CHUNK>(join.weight + start);
      const Chunk<CHUNK> edges = load_chunk<CHUNK>(join.edge + start);
#pragma unroll
      for (int k = 0; k < CHUNK; ++k) {
        const real entry = weights.at[k] * reciprocal(fma(poles.at[k] - origin, scale, real(-1)));
        square = fma(entry, entry, square);
        sum = fma(entry, fabs(edges.at[k]), sum);
        difference = fma(entry, edges.at[k], difference);
      }
    });
    square = team.sum(square), sum = team.sum(sum), difference = team.sum(difference);
  }
  if (!live) {
    const bool left = join.source[slot].position < join.half;
    pair = {join.carried[slot], left ? join.edge[slot] : 0, left ? 0 : join.edge[slot]};
    return {origin, 1 / DEFLATED_NUMERATOR, DEFLATED_NUMERATOR};
  }
  const real norm = square_root(square), halved = reciprocal(2 * norm);
  pair = {origin - slot * GRID + shift, (sum + difference) * halved, (sum - difference) * halved};
  return {origin, norm * scale, -norm};
}

// All four steps, for a join whose scratch space is in shared memory and whose pairs have a team
// each. Whole warps may be `idle`. `barrier(step)` waits for what all pairs publish in that step.
template <int CHUNK, typename Barrier>
DEVICE Mixture join_in_block(const Join& join, int position, Team team, bool idle, float negligible,
                             Eigenpair& pair, Ingredient& ingredient, Barrier barrier) {
  if (!idle && team.member == 0)
    join.publish(0, join.key[position], sort_key(join, position, pair, negligible));
  barrier(0);
  if (!idle) place_pole<CHUNK>(join, position, pair, team);
  barrier(1);
  if (!idle) place_root<CHUNK>(join, position, team, join.half >= 32);
  barrier(2);
  if (!idle) ingredient = refit_weight<CHUNK>(join, position, team);
  barrier(3);
  return idle ? Mixture{} : finish_pair<CHUNK>(join, position, team, pair);
}

// The bytes that a pair publishes in each step.
DEVICE int published_bytes(int step) {
  return step == 1 ? 4 * sizeof(real) + sizeof(Source) : (step ? 2 : 1) * sizeof(real);
}

// `recipe` points at the block's first column.
DEVICE void store_ingredient(real* recipe, int padded, Ingredient ingredient) {
  recipe += ingredient.source.entry;
  recipe[OLD_POLE * padded] = ingredient.pole;
  recipe[OLD_NUMERATOR * padded] = ingredient.numerator;
  recipe[OLD_SOURCE * padded] = ingredient.source.position;
}

DEVICE void store_mixture(real* recipe, int padded, int slot, Mixture mixture) {
  recipe[NEW_ORIGIN * padded + slot] = mixture.origin;
  recipe[NEW_SLOPE * padded + slot] = mixture.slope;
  recipe[NEW_OFFSET * padded + slot] = mixture.offset;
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
