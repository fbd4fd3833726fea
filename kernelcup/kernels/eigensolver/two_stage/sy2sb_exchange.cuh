// How the CTAs of one matrix talk, through zeroed global memory.
#pragma once
#include "coherent.cuh"
#include "sy2sb_blocks.cuh"

constexpr int MOST_OWNERS = 128, LEAST_MEMBERS = 8;

struct GridBarrier {
  uint32_t* arrivals;
  uint32_t expected = 0;

  DEVICE void arrive() {
    expected += gridDim.x;
    __syncthreads();
    if (threadIdx.x == 0) red_add_release(arrivals, 1);
  }

  DEVICE void wait() {
    if (threadIdx.x == 0)
      while (load_acquire(arrivals) < expected) continue;
    __syncthreads();
  }
};

DEVICE uint32_t last_bit(float x) { return __float_as_uint(x) & 1; }
DEVICE uint32_t last_bit(double x) { return __double_as_longlong(x) & 1; }

DEVICE float with_last_bit(float x, uint32_t bit) {
  return __uint_as_float((__float_as_uint(x) & ~1u) | bit);
}

DEVICE double with_last_bit(double x, uint32_t bit) {
  return __longlong_as_double((__double_as_longlong(x) & ~1ll) | bit);
}

// 16 bytes in flight. A bit in each half tells which round it belongs to, so it needs no flag and
// no fence. The receiver clears those bits, which leaves zeros exact.
template <typename T>
struct alignas(16) Packet {
  static constexpr int SIZE = 16 / sizeof(T);
  T at[SIZE];

  DEVICE Packet with_phase(uint32_t phase) const {
    Packet x;
#pragma unroll
    for (int i = 0; i < SIZE; ++i) x.at[i] = i % (SIZE / 2) ? at[i] : with_last_bit(at[i], phase);
    return x;
  }

  DEVICE bool has_phase(uint32_t phase) const {
    return last_bit(at[0]) == phase && last_bit(at[SIZE / 2]) == phase;
  }

  DEVICE void add(const Packet& other) {
#pragma unroll
    for (int i = 0; i < SIZE; ++i) at[i] += other.at[i];
  }
};

template <typename T>
struct ExchangeBuffer {
  static constexpr int PARTS = 4 / Packet<T>::SIZE, PACKETS = PARTS * THREADS;
  Packet<T> terms[MOST_OWNERS][PACKETS], sums[PACKETS], broadcasts[2][PACKETS];
};

// An all-reduce of a block among the first `members` CTAs, in two hops and in a fixed order. One
// CTA's broadcast travels with it. Members may leave, but none may join.
template <typename T>
struct Exchange {
  static constexpr int PARTS = ExchangeBuffer<T>::PARTS, PACKETS = ExchangeBuffer<T>::PACKETS;
  static constexpr int LOADS = 2 * PARTS;  // for each thread, in a sum

  ExchangeBuffer<T>& buffer;
  void* partial_sums;  // a Packet for each thread, in shared memory
  int round = 0;

  DEVICE uint32_t phase() const { return ~round & 1; }
  DEVICE uint32_t broadcast_phase() const { return ~round >> 1 & 1; }

  DEVICE static void send(Packet<T>* target, const Fragment<T>& x, uint32_t phase) {
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      Packet<T> packet;
#pragma unroll
      for (int i = 0; i < packet.SIZE; ++i) packet.at[i] = x.at[part * packet.SIZE + i];
      store_relaxed(target + part * THREADS + threadIdx.x, packet.with_phase(phase));
    }
  }

  DEVICE void broadcast(const Fragment<T>& x) {
    send(buffer.broadcasts[round % 2], x, broadcast_phase());
  }

  DEVICE void all_reduce(int members, const Fragment<T>& term, Block<T>& sum, Block<T>& broadcast) {
    send(buffer.terms[blockIdx.x], term, phase());
    // Groups of threads take LOADS members each, and a CTA as many packets as a group has threads.
    const int log_groups = 32 - __clz((members - 1) / LOADS), width = THREADS >> log_groups;
    for (int first = blockIdx.x * width; first < PACKETS; first += members * width)
      reduce(first, log_groups, members);
    Packet<T> packets[2][PARTS];
    for (bool complete = false, again = false; !complete; again = true) {
      complete = true;
#pragma unroll
      for (int part = 0; part < PARTS; ++part) {
        packets[0][part] = load_relaxed(buffer.sums + part * THREADS + threadIdx.x);
        if (!again || !packets[1][part].has_phase(broadcast_phase()))
          packets[1][part] =
              load_relaxed(buffer.broadcasts[round % 2] + part * THREADS + threadIdx.x);
      }
#pragma unroll
      for (int part = 0; part < PARTS; ++part)
        complete &=
            packets[0][part].has_phase(phase()) && packets[1][part].has_phase(broadcast_phase());
    }
    write(sum, unpack(packets[0]));
    write(broadcast, unpack(packets[1]));
    ++round;
    __syncthreads();
  }

  DEVICE static Fragment<T> unpack(Packet<T> (&packets)[PARTS]) {
    Fragment<T> x;
#pragma unroll
    for (int part = 0; part < PARTS; ++part) packets[part] = packets[part].with_phase(0);
#pragma unroll
    for (int i = 0; i < 4; ++i) x.at[i] = packets[i / Packet<T>::SIZE].at[i % Packet<T>::SIZE];
    return x;
  }

  DEVICE void reduce(int first, int log_groups, int members) {
    const int width = THREADS >> log_groups, index = first + (threadIdx.x & (width - 1));
    const int member = (threadIdx.x >> (8 - log_groups)) * LOADS;
    Packet<T> terms[LOADS] = {}, sum = {}, *partials = static_cast<Packet<T>*>(partial_sums);
    for (bool complete = false; !complete;) {
      complete = true;
#pragma unroll
      for (int j = 0; j < LOADS; ++j)
        if (member + j < members) terms[j] = load_relaxed(&buffer.terms[member + j][index]);
#pragma unroll
      for (int j = 0; j < LOADS; ++j)
        complete &= member + j >= members || terms[j].has_phase(phase());
    }
#pragma unroll
    for (int j = 0; j < LOADS; ++j) sum.add(terms[j].with_phase(0));
    for (int step = width; step < 32; step *= 2)
#pragma unroll
      for (int i = 0; i < sum.SIZE; ++i) sum.at[i] += __shfl_xor_sync(FULL_WARP, sum.at[i], step);
    partials[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < width) {
      const int step = max(width, 32);
#pragma unroll
      for (int i = 1; i < THREADS / 32; ++i) {
        Packet<T> other = {};
        if (i * step < THREADS) other = partials[threadIdx.x + i * step];
        sum.add(other);
      }
      store_relaxed(buffer.sums + index, sum.with_phase(phase()));
    }
    __syncthreads();
  }
};
