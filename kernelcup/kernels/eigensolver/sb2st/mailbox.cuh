// How the warps of the chase pass vectors to each other: a word a lane, whose last bit is a phase
// bit. So a message needs no flag and no fence, at the price of one more rounding.
#pragma once
#include "coherent.cuh"
#include "layout.cuh"

// Even and odd sweeps have a slot each. It starts as zeros, and the words past BAND stay so.
struct alignas(16) Mailbox {
  uint32_t slots[2][BAND + 4];
};

// What the warps of position k receive.
struct Mailboxes {
  Mailbox right;      // the reflector of position k − 1, for the bulge
  Mailbox reflector;  // its own, for the diagonal block
  Mailbox column;     // its diagonal block's first column, for the bulge
  Mailbox corner;     // in word 0, the bulge's first entry at position k + 1
  Mailbox row;        // the rest of that bulge's first row, and then the next diagonal entry
};

DEVICE uint32_t phase(int sweep) { return (sweep + 2) >> 1 & 1; }
DEVICE uint32_t stamped(float value, int sweep) {
  return __float_as_uint(value) & ~1u | phase(sweep);
}

// One word of a mailbox, or with null, of none.
struct Address {
  uint32_t* word;

  DEVICE uint32_t* at(int sweep) const { return word + (sweep & 1) * (BAND + 4); }
  DEVICE uint32_t poll(int sweep) const { return load_generic(at(sweep)); }
  DEVICE void send(int sweep, float value) const { store_generic(at(sweep), stamped(value, sweep)); }
};

DEVICE Address word_of(Mailbox& mailbox, int index) { return {&mailbox.slots[0][index]}; }
DEVICE bool is_late(uint32_t word, int sweep) { return (word ^ phase(sweep)) & 1; }

DEVICE float* contents(Mailbox& mailbox, int sweep) {
  return reinterpret_cast<float*>(mailbox.slots[sweep & 1]);
}
