// A warp's pass over one tile of tiled.cu: the last column's update, and the product with the next.
//
// Lane 4g + q has rows 32i + 4g + e and columns 16j + 4q + e of the tile, for e < 4. Its quad
// 8j + 2e + i is four rows of one column. In memory, the lanes' quads are interleaved.
#pragma once
#include "tiled_mail.cuh"

constexpr int QUADS = TILE * TILE / 128;  // of one lane

// Tiles are numbered from the matrix's last corner, so the live ones come first.
struct Place {
  int row_slice, column_slice;

  DEVICE Place(int tile, int side) {
    const int from_end = (sqrtf(8 * tile + 2) - 1) / 2;
    column_slice = side - 1 - from_end;
    row_slice = side - 1 - (tile - from_end * (from_end + 1) / 2);
  }
  DEVICE int row(int quad) const {
    return TILE * row_slice + quad % 2 * 32 + threadIdx.x % 32 / 4 * 4;
  }
  DEVICE int column(int quad) const {
    return TILE * column_slice + quad / 8 * 16 + threadIdx.x % 4 * 4 + quad / 2 % 4;
  }
};

// A warp's own corner of shared memory.
struct alignas(16) Desk {
  float rows[3][TILE], columns[3][TILE];  // v, w and the rest
  float picked[TILE];                     // of column k + 1
};
enum { V, W, REST };

// The vectors of a tile's two slices, on their way to the desk.
struct Delivery {
  float4 letters[3];

  DEVICE static const float* box(const Mail& mail, Place place, int i) {
    const int at = 4 * (32 * i + threadIdx.x % 32);
    return mail.vectors + at +
           3 * TILE * (at < 3 * TILE ? place.row_slice : place.column_slice - 1);
  }
  DEVICE void request(const Mail& mail, Place place) {
#pragma unroll
    for (int i = 0; i < 3; ++i)
      letters[i] = load_relaxed(reinterpret_cast<const float4*>(box(mail, place, i)));
  }
  DEVICE void receive(const Mail& mail, Place place, Desk& desk) {
    for (bool waiting = true; waiting;) {
      waiting = false;
#pragma unroll
      for (int i = 0; i < 3; ++i) waiting |= mail.ask_again(letters[i], box(mail, place, i));
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 3; ++i)
      reinterpret_cast<float4*>(&desk)[32 * i + threadIdx.x % 32] = letters[i];
    __syncwarp();
  }
};

struct alignas(16) Four {
  float at[4];
};

DEVICE Four four_at(const float* source) { return *reinterpret_cast<const Four*>(source); }

// Adds up the lanes that differ in BIT, each of which keeps one half of the values.
template <int BIT, int COUNT>
DEVICE void fold_lanes(float* values) {
  const bool upper = threadIdx.x & BIT;
#pragma unroll
  for (int i = 0; i < COUNT / 2; ++i) {
    const float low = values[i], high = values[i + COUNT / 2];
    values[i] = (upper ? high : low) + __shfl_xor_sync(FULL_WARP, upper ? low : high, BIT);
  }
}

// The tile's part of A·rest in the rows of both its slices: two rows of each to a lane.
struct Products {
  float across[8] = {}, down[16] = {};
};

// `quads` are this lane's, STRIDE apart. `pick` is a column for the desk, if the tile has it.
template <int STRIDE>
DEVICE Products update_and_multiply(Four* quads, Desk& desk, int pick) {
  const int first_row = threadIdx.x % 32 / 4 * 4, first_column = threadIdx.x % 4 * 4;
  Products products;
  Four rows[2][3];
#pragma unroll
  for (int i = 0; i < 6; ++i)
    rows[i / 3][i % 3] = four_at(desk.rows[i % 3] + i / 3 * 32 + first_row);
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    Four own[8], columns[3];
#pragma unroll
    for (int i = 0; i < 8; ++i) own[i] = quads[(8 * j + i) * STRIDE];
#pragma unroll
    for (int i = 0; i < 3; ++i) columns[i] = four_at(desk.columns[i] + 16 * j + first_column);
#pragma unroll
    for (int quad = 0; quad < 8; ++quad) {
      const int i = quad % 2, c = quad / 2;
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        float& element = own[quad].at[r];
        element = fmaf(-rows[i][W].at[r], columns[V].at[c], element);
        element = fmaf(-rows[i][V].at[r], columns[W].at[c], element);
        products.across[4 * i + r] += element * columns[REST].at[c];
        products.down[4 * j + c] += element * rows[i][REST].at[r];
      }
      quads[(8 * j + quad) * STRIDE] = own[quad];
      if (pick - first_column == 16 * j + c)
        *reinterpret_cast<Four*>(desk.picked + 32 * i + first_row) = own[quad];
    }
  }
  fold_lanes<2, 8>(products.across), fold_lanes<1, 4>(products.across);
  fold_lanes<16, 16>(products.down), fold_lanes<8, 8>(products.down);
  fold_lanes<4, 4>(products.down);
  return products;
}

// Mails a tile's results to the owners of its slices. `lead` is k + 1.
DEVICE void send_products(const Mail& mail, Place place, int side, int lead, const Desk& desk,
                          const Products& products, Totals& totals) {
  const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
  const auto send = [&](int slice, int other, int at, const float* sums, const float* rest) {
    mail.send(mail.products + (slice * side + other) * TILE + at, sums[0], sums[1]);
    totals.rest_a_rest += sums[0] * rest[at] + sums[1] * rest[at + 1];
    if (TILE * slice + at == (lead & ~1)) totals.a_rest_lead += lead % 2 ? sums[1] : sums[0];
  };
  const int row = q / 2 * 32 + 4 * g + q % 2 * 2, column = g / 2 * 16 + 4 * q + g % 2 * 2;
  send(place.row_slice, place.column_slice, row, products.across, desk.rows[REST]);
  if (place.row_slice != place.column_slice)  // A diagonal tile holds both its triangles.
    send(place.column_slice, place.row_slice, column, products.down, desk.columns[REST]);
  if (place.column_slice != lead / TILE) return;
  __syncwarp();
  mail.send(mail.column + TILE * place.row_slice + row, desk.picked[row], desk.picked[row + 1]);
}
