// The warp that holds a position's diagonal block A.
#pragma once
#include "position.cuh"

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
    const float a_entry =
        *(lane.index == 31 ? own.whole + ROW + slot : own.entry + DIAGONAL_COLUMN);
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
    const float p_entry = lane.entry_of(p);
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
