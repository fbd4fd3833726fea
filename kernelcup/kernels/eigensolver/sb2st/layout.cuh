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
// It is stored in fp16, times SPLIT_SCALE, as a matrix of its high halves above its low ones.
constexpr int WINDOW = 2 * BAND;
constexpr int HALF_BYTES = WINDOW * WINDOW * 2, PRODUCT_BYTES = 2 * HALF_BYTES;
