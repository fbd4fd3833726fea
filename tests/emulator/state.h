// The emulator's own view of warps and blocks.
#pragma once
#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <unordered_map>
#include <vector>

#include "machine.h"

namespace emu {

constexpr int POISON = 0xff;  // NaN as fp32, fp16 and bf16

struct Warp {
  Thread lanes[32];
  unsigned alive, runnable, polling, lingering;
  unsigned met;          // lanes waiting in an operation of the whole warp
  Collective operation;  // which one
  unsigned partial[32];  // the mask with which a lane waits in an operation of fewer lanes
};

// Per warp, the lanes that sleep until some event.
using Sleepers = std::array<unsigned, 32>;

struct Barrier {
  int arrived = 0, votes = 0;
  Sleepers sleepers{};
};

struct SmallCopy {
  void* target;
  unsigned char data[16];
  unsigned group;
};

struct CountedCopy {
  void* target;
  std::vector<unsigned char> data;
};

struct MemoryBarrier {
  long arrivals, pending, bytes = 0;
  unsigned phase = 0;
  std::deque<CountedCopy> under_way;
};

struct ThreadExtras {
  std::vector<SmallCopy> copies;
  unsigned committed = 0, cluster_arrivals = 0;
};

// Memory with a page on each side that faults. Its end is within `alignment` of the far page.
struct Guarded {
  Guarded(size_t bytes, size_t alignment);
  Guarded(const Guarded&) = delete;
  ~Guarded();
  bool margins_intact() const;
  unsigned char *mapping, *data;
  size_t mapped, size;
};

struct Cluster;

struct Block {
  Block(size_t dynamic_bytes) : dynamic_shared(dynamic_bytes, 128) {}
  Cluster* cluster;
  int rank, alive;
  uint3 index;
  std::vector<Warp> warps;
  std::vector<ThreadExtras> extras;
  Guarded dynamic_shared;
  std::vector<unsigned char> static_shared;  // its contents while another block runs
  unsigned char* stacks;
  Barrier barriers[16];
  Sleepers on_cluster{}, on_mbarrier{};
  std::unordered_map<const void*, MemoryBarrier> mbarriers;
};

struct Cluster {
  std::vector<Warp*> lingering;
  std::deque<Block> blocks;
  int alive = 0, arrived = 0;
  unsigned phase = 0;
};

extern Block* block;                 // the one that is running
extern unsigned char* static_begin;  // where the kernel's __shared__ variables live
extern size_t static_bytes;

void sleep(Sleepers& sleepers);
void wake(Block& owner, Sleepers& sleepers);
ThreadExtras& extras();

}  // namespace emu
