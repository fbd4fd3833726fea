// What the blocks of tiled_grid.cu tell each other through global memory, with no barrier or fence.
//
// Every float carries a stamp in its last bit, which costs it one more rounding, and is polled
// until the stamp is this step's. Steps use two sets of boxes in turn. No block can run two steps
// ahead, since each has a live tile, and a slice's next vectors wait for the totals of all blocks.
#pragma once
#include "coherent.cuh"
#include "tiled_matrix.cuh"

// One step's boxes. They start as zeros, and `_mail_floats` in tiled.py has their size.
struct Mail {
  float* vectors;   // [slice]: `Vectors`
  float* column;    // [slice][TILE]: the column after this one
  float* products;  // [slice][other slice][TILE]: one tile's part of A·rest
  float* totals;    // [block]: `Totals`
  uint32_t stamp;

  DEVICE Mail(float* boxes, int side, int team, int step) : stamp(~step >> 1 & 1) {
    vectors = boxes + step % 2 * (TILE * side * (4 + side) + 4 * team);
    column = vectors + 3 * TILE * side;
    products = column + TILE * side;
    totals = products + TILE * side * side;
  }

  DEVICE float stamped(float x) const { return __uint_as_float(__float_as_uint(x) & ~1u | stamp); }
  DEVICE void send(float* box, float x) const { store_relaxed(box, stamped(x)); }
  DEVICE void send(float* box, float2 two) const {
    store_relaxed(reinterpret_cast<float2*>(box), make_float2(stamped(two.x), stamped(two.y)));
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

// The vectors of a tile's two slices, on their way to shared memory.
struct Delivery {
  float4 letters[3];

  DEVICE static const float* box(const Mail& mail, Place place, int i) {
    const int at = 4 * (32 * i + threadIdx.x % 32);
    const int slice = at < 3 * TILE ? place.row_slice : place.column_slice - 1;
    return mail.vectors + 3 * TILE * slice + at;
  }

  DEVICE void request(const Mail& mail, Place place) {
#pragma unroll
    for (int i = 0; i < 3; ++i)
      letters[i] = load_relaxed(reinterpret_cast<const float4*>(box(mail, place, i)));
  }

  DEVICE void receive(const Mail& mail, Place place, Vectors (&both)[2]) {
    for (bool waiting = true; waiting;) {
      waiting = false;
#pragma unroll
      for (int i = 0; i < 3; ++i) waiting |= mail.ask_again(letters[i], box(mail, place, i));
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 3; ++i)
      reinterpret_cast<float4*>(both)[32 * i + threadIdx.x % 32] = letters[i];
    __syncwarp();
  }
};
