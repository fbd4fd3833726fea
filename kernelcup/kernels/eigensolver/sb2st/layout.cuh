// How the chase's reflectors are stored.
//
// A group is BAND sweeps. With `tiles` = n / BAND, group g has reflectors at tiles − g positions.
// Those of one position are a block, [BAND sweeps][BAND], and the blocks lie group after group.
#pragma once
#include "common.cuh"

constexpr int BAND = 32;
constexpr int PASS_GROUPS = 4;  // The back-transform takes this many groups at a time.

DEVICE int blocks_before(int group, int tiles) { return group * tiles - group * (group - 1) / 2; }

// The product of the block at position k of group g acts on columns of tiles g + k and g + k + 1.
constexpr int WINDOW = 2 * BAND;

// That product times SPLIT_SCALE, in fp16: [high, low][eight columns][row].
struct Product {
  uint4 chunks[2][WINDOW / 8][WINDOW];
};
