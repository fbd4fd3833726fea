// What the two warps of a position share.
#pragma once
#include "hints.cuh"
#include "mailbox.cuh"
#include "tile.cuh"

// What follows a position's mailboxes in shared memory.
constexpr int SHARES_PITCH = BAND + 4;
enum {
  SHARES = MAIL_WORDS,              // each row of lanes' share of xᵀ·B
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
      : whole(kept(own)),
        entry(kept(own + lane.index)),
        rows(kept(own + lane.first_row())),
        columns(kept(own + lane.first_column())) {}
};

// Rounds to zero what is under 10⁻³⁰. A phase bit makes a subnormal of a zero. In a reflector that
// would grow from sweep to sweep, as in Lanczos steps, until the padding had moved inside.
DEVICE float flushed(float value) { return (value + 0x1p-75f) - 0x1p-75f; }
