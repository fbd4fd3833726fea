// What the blocks of tiled.cu tell each other through global memory, with no barrier or fence.
//
// Every float carries a stamp in its last bit, which costs it one more rounding, and is polled
// until the stamp is this step's. Steps use two sets of boxes in turn. No block can run two steps
// ahead, since each has a live tile, and a slice's next vectors wait for the totals of all blocks.
#pragma once
#include "coherent.cuh"

constexpr int TILE = 64;  // also the rows of a slice

// One step's boxes. They start as zeros, and `_mail_floats` in tiled.py has their size.
struct Mail {
  float* vectors;   // [slice][3][TILE]: the last column's v and w, and this column's rest
  float* column;    // [slice][TILE]: the column after this one
  float* products;  // [slice][other slice][TILE]: one tile's part of A·rest
  float* totals;    // [block][4]: as `Totals`
  uint32_t stamp;

  DEVICE Mail(float* boxes, int side, int team, int step) : stamp(~step >> 1 & 1) {
    vectors = boxes + step % 2 * (TILE * side * (4 + side) + 4 * team);
    column = vectors + 3 * TILE * side;
    products = column + TILE * side;
    totals = products + TILE * side * side;
  }

  DEVICE float stamped(float x) const { return __uint_as_float(__float_as_uint(x) & ~1u | stamp); }
  DEVICE void send(float* box, float x) const { store_relaxed(box, stamped(x)); }
  DEVICE void send(float* box, float x, float y) const {
    store_relaxed(reinterpret_cast<float2*>(box), make_float2(stamped(x), stamped(y)));
  }

  template <typename T>
  DEVICE bool is_stale(T letter) const {
    const Words<T> words{letter};
    uint32_t differences = 0;
#pragma unroll
    for (int i = 0; i < sizeof(T) / 4; ++i) differences |= words.word[i] ^ stamp;
    return differences & 1;
  }

  // Asks again if `letter` is an old one, and says whether it did. A loop over several letters
  // thus keeps all its loads in flight together.
  template <typename T>
  DEVICE bool ask_again(T& letter, const float* box) const {
    const bool stale = is_stale(letter);
    if (stale) letter = load_relaxed(reinterpret_cast<const T*>(box));
    return stale;
  }

  // To start from: a letter that is yet to be asked for, or zeros that need not be.
  DEVICE float4 blank(bool wanted) const {
    const float x = __uint_as_float(stamp ^ wanted);
    return make_float4(x, x, x, x);
  }
};

// The sums over all rows that a step needs.
struct alignas(16) Totals {
  float rest_a_rest, rest_square;
  float a_rest_lead, head;  // row k + 1 of A·rest, and of column k
};
