// Two-sided Jacobi in shared memory, with one barrier for each round of n/2 rotations.
//
// Place j is always paired with place pairs + j, and the rows and columns move past them, round
// robin, as they are written to the other of two buffers. A thread owns 2×2 blocks in one column
// pair. It computes that pair's rotation, and takes the rotations of its rows from other lanes.
#pragma once
#include "rotation.cuh"
#include "tile.cuh"

constexpr int MAX_SWEEPS = 40;

// The places of a pair's two members in this round, and in the next. Pairs beyond the matrix stay
// where they are, among the zeros of the padding, so a round has no branch.
struct Places {
  int now[2], next[2];

  DEVICE void set(int pair, int pairs) {
    const bool moves = pair < pairs && pairs > 1;
    now[0] = pair < pairs ? pair : 2 * pair;
    now[1] = pair < pairs ? pairs + pair : 2 * pair + 1;
    next[0] = !moves || pair == 0 ? now[0] : pair == pairs - 1 ? now[1] : pair + 1;
    next[1] = !moves ? now[1] : pair == 0 ? 1 : now[1] - 1;
  }
};

struct Jacobi {
  static constexpr int BLOCKS = N / 16;
  // A thread's part of one vector.
  struct __align__(BLOCKS == 1 ? 8 : 16) Piece {
    float entry[2 * BLOCKS];
  };

  int column_pair = threadIdx.x % (N / 2), group = threadIdx.x / (N / 2);
  Places columns, rows[BLOCKS];

  // The two groups of a warp work four rows apart, which puts them in different banks.
  DEVICE int row_pair(int block) const { return group / 2 + group % 2 * 4 + 8 * block; }

  DEVICE Piece& piece(Tile& vectors, int place) const {
    return reinterpret_cast<Piece*>(vectors[place])[group];
  }

  // Returns the largest off-diagonal entry that this thread wrote.
  DEVICE float round(Tile* now, Tile* next, float negligible) const {
    const int p = columns.now[0], q = columns.now[1];
    const float top = now[0][p][p], off = now[0][p][q], bottom = now[0][q][q];
    float a[BLOCKS][2][2];
#pragma unroll
    for (int b = 0; b < BLOCKS; ++b)
#pragma unroll
      for (int r = 0; r < 2; ++r)
        a[b][r][0] = now[0][rows[b].now[r]][p], a[b][r][1] = now[0][rows[b].now[r]][q];
    Piece left = piece(now[1], p), right = piece(now[1], q);

    const Rotation<float> own = annihilate(top, off, bottom, negligible);
    const float shift = own.shift(off);
    Rotation<float> of_rows[BLOCKS];
#pragma unroll
    for (int b = 0; b < BLOCKS; ++b) of_rows[b] = own.of_lane(row_pair(b));
#pragma unroll
    for (int k = 0; k < 2 * BLOCKS; ++k) own.apply(left.entry[k], right.entry[k]);
    piece(next[1], columns.next[0]) = left, piece(next[1], columns.next[1]) = right;

    float largest_off = 0;
#pragma unroll
    for (int b = 0; b < BLOCKS; ++b) {
      const bool on_diagonal = row_pair(b) == column_pair;
#pragma unroll
      for (int r = 0; r < 2; ++r) own.apply(a[b][r][0], a[b][r][1]);
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        of_rows[b].apply(a[b][0][c], a[b][1][c]);
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          const float exact = r != c ? 0 : r ? bottom + shift : top - shift;
          next[0][rows[b].next[r]][columns.next[c]] = on_diagonal ? exact : a[b][r][c];
          largest_off = fmaxf(largest_off, on_diagonal ? 0 : fabsf(a[b][r][c]));
        }
      }
    }
    return largest_off;
  }
};

// tiles[0] holds A, padded with zeros, and tiles[1] the identity. They end with the eigenvalues on
// the diagonal and the vectors in rows, in no order. An odd n brings a zero row along.
DEVICE void diagonalise(Tile* tiles, int n, float tolerance) {
  const int pairs = (n + 1) / 2;
  Jacobi jacobi;
  jacobi.columns.set(jacobi.column_pair, pairs);
#pragma unroll
  for (int b = 0; b < Jacobi::BLOCKS; ++b) jacobi.rows[b].set(jacobi.row_pair(b), pairs);
#pragma unroll 1
  for (int step = 0; step < MAX_SWEEPS * pairs; ++step) {
    jacobi.round(tiles, tiles + 2, tolerance / 4);
    __syncthreads();
    if (!__syncthreads_or(jacobi.round(tiles + 2, tiles, tolerance / 4) > tolerance)) break;
  }
}
