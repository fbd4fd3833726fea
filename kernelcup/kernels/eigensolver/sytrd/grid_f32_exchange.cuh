// How the CTAs of grid_f32.cu exchange packets through global memory, with no barrier or fence.
//
// Every float carries a phase bit in its last place, which costs it one more rounding, and is
// polled until the phase is this column's. The slots are double-buffered. No CTA can run two
// columns ahead, since each has a live tile, and a slice's next vectors wait for the sums of all
// CTAs.
#pragma once
#include "coherent.cuh"
#include "f32_tiles.cuh"

// One column's buffer. `_exchange_floats` in f32.py has its size.
struct Exchange {
  float* vectors;      // [slice]: `Vectors`
  float* column;       // [slice][TILE]: the column after this one
  float* products;     // [slice][other slice][TILE]: one tile's part of A·tail
  float* column_sums;  // [CTA]: `ColumnSums`
  uint32_t phase;

  DEVICE Exchange(float* buffers, int side, int ctas, int step) : phase(~step >> 1 & 1) {
    vectors = buffers + step % 2 * (TILE * side * (4 + side) + 4 * ctas);
    column = vectors + 3 * TILE * side;
    products = column + TILE * side;
    column_sums = products + TILE * side * side;
  }

  DEVICE float with_phase(float x) const {
    return __uint_as_float(__float_as_uint(x) & ~1u | phase);
  }
  DEVICE void send(float* slot, float x) const { store_relaxed(slot, with_phase(x)); }
  DEVICE void send(float* slot, float2 pair) const {
    store_relaxed(reinterpret_cast<float2*>(slot),
                  make_float2(with_phase(pair.x), with_phase(pair.y)));
  }

  template <typename T>
  DEVICE bool is_stale(T packet) const {
    const Words<T> words{packet};
    uint32_t differences = 0;
#pragma unroll
    for (int i = 0; i < sizeof(T) / 4; ++i) differences |= words.word[i] ^ phase;
    return differences & 1;
  }

  // Loads `packet` again if it is stale, and says whether it did. A loop over several packets thus
  // keeps all its loads in flight together.
  template <typename T>
  DEVICE bool poll(T& packet, const float* slot) const {
    const bool stale = is_stale(packet);
    if (stale) packet = load_relaxed(reinterpret_cast<const T*>(slot));
    return stale;
  }

  // A packet to start polling from: a stale one if it is wanted, and else zeros that count as
  // fresh.
  DEVICE float4 blank(bool wanted) const {
    const float x = __uint_as_float(phase ^ wanted);
    return make_float4(x, x, x, x);
  }
};

// The vectors of a tile's two slices, on their way to shared memory.
struct VectorFetch {
  float4 packets[3];

  DEVICE static const float* slot(const Exchange& exchange, TileCoord coord, int i) {
    const int at = 4 * (32 * i + threadIdx.x % 32);
    const int slice = at < 3 * TILE ? coord.row_slice : coord.column_slice - 1;
    return exchange.vectors + 3 * TILE * slice + at;
  }

  DEVICE void request(const Exchange& exchange, TileCoord coord) {
#pragma unroll
    for (int i = 0; i < 3; ++i)
      packets[i] = load_relaxed(reinterpret_cast<const float4*>(slot(exchange, coord, i)));
  }

  DEVICE void receive(const Exchange& exchange, TileCoord coord, Vectors (&both)[2]) {
    for (bool waiting = true; waiting;) {
      waiting = false;
#pragma unroll
      for (int i = 0; i < 3; ++i) waiting |= exchange.poll(packets[i], slot(exchange, coord, i));
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 3; ++i)
      reinterpret_cast<float4*>(both)[32 * i + threadIdx.x % 32] = packets[i];
    __syncwarp();
  }
};
