// Shared memory's asynchronous side. A copy poisons its target when it is issued and lands only
// when someone waits for it, so reading too early and overwriting too early both show as NaN.
#include "state.h"

namespace emu {
namespace {

bool within(const void* pointer, size_t bytes, const unsigned char* begin, size_t size) {
  const size_t offset = static_cast<const unsigned char*>(pointer) - begin;
  return offset < size && offset + bytes <= size;
}

bool is_static(const void* pointer) { return within(pointer, 1, static_begin, static_bytes); }

Block& peer(int rank) {
  if (rank < 0 || rank >= here.cluster_size) fail("the cluster has no block %d", rank);
  return block->cluster->blocks[rank];
}

// The address by which the peer's own threads know this place.
void* as_seen_by(Block& owner, const void* local) {
  auto* bytes = static_cast<unsigned char*>(const_cast<void*>(local));
  return is_static(local) ? bytes : owner.dynamic_shared.data + (bytes - here.dynamic_shared);
}

MemoryBarrier& find_mbarrier(Block& owner, const void* local) {
  check_shared(local, 8, 8);
  if (!owner.alive) fail("block %d of the cluster has already ended", owner.rank);
  const auto found = owner.mbarriers.find(as_seen_by(owner, local));
  if (found == owner.mbarriers.end())
    fail("an mbarrier of block %d is not initialised", owner.rank);
  return found->second;
}

void end_phase_if_complete(Block& owner, MemoryBarrier& barrier) {
  if (barrier.pending || barrier.bytes) return;
  barrier.pending = barrier.arrivals;
  barrier.phase ^= 1;
  wake(owner, owner.on_mbarrier);
}

}  // namespace

void check_shared(const void* pointer, unsigned bytes, unsigned alignment) {
  if (!within(pointer, bytes, here.dynamic_shared, block->dynamic_shared.size) &&
      !within(pointer, bytes, static_begin, static_bytes))
    fail("out of range: %u bytes at offset %td of dynamic shared memory", bytes,
         static_cast<const unsigned char*>(pointer) - here.dynamic_shared);
  if (reinterpret_cast<uintptr_t>(pointer) % alignment)
    fail("misaligned access to shared memory: it needs %u bytes", alignment);
}

unsigned shared_offset(const void* pointer) {
  auto* bytes = static_cast<const unsigned char*>(pointer);
  return is_static(pointer) ? bytes - static_begin
                            : (static_bytes + 1023) / 1024 * 1024 + (bytes - here.dynamic_shared);
}

void* in_peer(const void* local, int rank) {
  Block& owner = peer(rank);
  if (!owner.alive) fail("block %d of the cluster has already ended", rank);
  if (&owner == block || !is_static(local)) return as_seen_by(owner, local);
  return owner.static_shared.data() + shared_offset(local);
}

void copy_async(void* shared, const void* source, bool inside) {
  check_shared(shared, 16, 16);
  if (inside && reinterpret_cast<uintptr_t>(source) % 16) fail("misaligned source of cp.async");
  ThreadExtras& self = extras();
  self.copies.push_back({shared, {}, self.committed});
  if (inside) memcpy(self.copies.back().data, source, 16);
  memset(shared, POISON, 16);
}

void commit_copies() { ++extras().committed; }

void await_copies(int pending) {
  ThreadExtras& self = extras();
  auto copy = self.copies.begin();
  for (; copy != self.copies.end() && copy->group + pending < self.committed; ++copy)
    memcpy(copy->target, copy->data, 16);
  self.copies.erase(self.copies.begin(), copy);
}

void count_copies(void* local) {
  MemoryBarrier& barrier = find_mbarrier(*block, local);
  for (const SmallCopy& copy : extras().copies)
    barrier.under_way.push_back({copy.target, {copy.data, copy.data + 16}}), barrier.bytes += 16;
  extras().copies.clear();
  wake(*block, block->on_mbarrier);
}

void mbarrier_init(void* barrier, unsigned arrivals) {
  check_shared(barrier, 8, 8);
  block->mbarriers[barrier] = {arrivals, arrivals};
}

void mbarrier_update(void* local, int rank, unsigned arrivals, unsigned expected_bytes) {
  MemoryBarrier& barrier = find_mbarrier(peer(rank), local);
  barrier.bytes += expected_bytes;
  if ((barrier.pending -= arrivals) < 0) fail("too many arrivals in one phase of an mbarrier");
  end_phase_if_complete(peer(rank), barrier);
}

void mbarrier_wait(void* local, unsigned parity) {
  MemoryBarrier& barrier = find_mbarrier(*block, local);
  while (barrier.phase == (parity & 1)) {
    if (barrier.under_way.empty()) {
      sleep(block->on_mbarrier);
      continue;
    }
    const CountedCopy& copy = barrier.under_way.front();
    memcpy(copy.target, copy.data.data(), copy.data.size());
    barrier.bytes -= copy.data.size();
    barrier.under_way.pop_front();
    end_phase_if_complete(*block, barrier);
  }
}

void copy_counted(void* local, int rank, const void* source, unsigned bytes, void* barrier) {
  check_shared(local, bytes, bytes < 16 ? bytes : 16);
  Block& owner = peer(rank);
  auto* data = static_cast<const unsigned char*>(source);
  find_mbarrier(owner, barrier)
      .under_way.push_back({as_seen_by(owner, local), {data, data + bytes}});
  memset(in_peer(local, rank), POISON, bytes);
  wake(owner, owner.on_mbarrier);
}

}  // namespace emu
