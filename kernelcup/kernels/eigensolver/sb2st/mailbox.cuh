// How the warps of the chase pass vectors to each other. The last bit of each word is a phase bit,
// so a message needs no flag and no fence, at the price of one more rounding.
#pragma once
#include "coherent.cuh"
#include "layout.cuh"

// The mailboxes of position k, as offsets in words. Even and odd sweeps have a slot of BAND each.
enum {
  RIGHT = 0,             // the reflector of position k − 1, for the bulge
  REFLECTOR = 2 * BAND,  // its own, for the diagonal block
  COLUMN = 4 * BAND,     // the bulge's last column, from the diagonal block
  CORNER = 6 * BAND,     // in word 0, the bulge's last entry, from position k + 1
  ROW = 8 * BAND,        // the diagonal block's last row, from position k + 1
  MAIL_WORDS = 10 * BAND,
};

// The sweep that a message is for. Memory starts as zeros, so the first two have phase 1.
struct Turn {
  int slot;
  uint32_t phase;

  DEVICE Turn next() const { return {slot ^ 1, phase ^ slot}; }
  DEVICE uint32_t stamped(float value) const { return __float_as_uint(value) & ~1u | phase; }
};

constexpr Turn FIRST_TURN{0, 1};

// `word` is in slot 0, of this block or another, or in global memory.
DEVICE void send(float* word, Turn turn, float value) {
  store_generic(reinterpret_cast<uint32_t*>(word + turn.slot * BAND), turn.stamped(value));
}

DEVICE void send_locally(float* word, Turn turn, float value) {
  post_shared(reinterpret_cast<uint32_t*>(word + turn.slot * BAND), turn.stamped(value));
}

// These return an odd number if any word is not there yet.
DEVICE uint32_t poll(float& value, const float* word, Turn turn) {
  const uint32_t bits = poll_shared(reinterpret_cast<const uint32_t*>(word + turn.slot * BAND));
  value = __uint_as_float(bits);
  return bits ^ turn.phase;
}

template <int COUNT>
DEVICE uint32_t poll(float (&values)[COUNT], const float* words, Turn turn) {
  uint32_t late = 0;
#pragma unroll
  for (int i = 0; i < COUNT; i += 4) {
    const Words<uint4> four{
        poll_shared(reinterpret_cast<const uint4*>(words + turn.slot * BAND + i))};
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      values[i + j] = __uint_as_float(four.word[j]);
      late |= four.word[j] ^ turn.phase;
    }
  }
  return late;
}

// Passes `count` messages on from global to shared memory, a word a lane.
DEVICE void relay(const float* source, float* target, int count) {
  Turn turn = FIRST_TURN;
  for (int i = 0; i < count; ++i, turn = turn.next()) {
    float value;
    do value = load_relaxed(source + turn.slot * BAND);
    while (__any_sync(FULL_WARP, (__float_as_uint(value) ^ turn.phase) & 1));
    send_locally(target, turn, value);
  }
}
