// Runs a grid on one CPU thread. Each CUDA thread is a fiber. A warp runs until all its lanes wait,
// and a block until all its warps do, which is the widest skew that the hardware could show.
// A warp that arrives at a barrier without waiting may instead fall behind all those it lets go.
// Clusters start one after another, and overlap only when those already running spin.
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <list>
#include <numeric>
#include <random>
#include <utility>

#include "state.h"

// Saves the callee-saved registers and the stack pointer, and resumes another fiber.
extern "C" void switch_fiber(void** save, void* resume);
asm(".text\n.hidden switch_fiber\n.globl switch_fiber\nswitch_fiber:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n");

namespace emu {

enum Order { FORWARD, REVERSE, RANDOM };

// Mirrored in __init__.py.
struct Launch {
  void (*entry)(const uint64_t*);
  char* (*anchor)();
  uint64_t* arguments;
  const int64_t* storages;  // per argument: the start and size of its tensor's storage, or zeros
  int64_t argument_count, grid[3], block[3], shared, shared_limit, cluster, resident;
  int64_t order, seed, seconds;
};

Place here;
Block* block;
unsigned char* static_begin;
size_t static_bytes;

namespace {

constexpr size_t PAGE = 4096;
constexpr size_t STACK_BYTES = 64 * 1024 + 320;  // the odd part spreads stacks over cache sets
constexpr int IDLE_ROUNDS = 5000;                // of spinning with nothing written: a deadlock
constexpr int MARGIN = 0xfe;

const Launch* launch;
int block_threads;
void* scheduler_stack;
std::list<Cluster> clusters;
std::vector<unsigned char*> spare_stacks;
std::mt19937 generator;
bool lanes_descend;
int idle_rounds;
sigjmp_buf escape;
char message[512];

inline void run_next_lane(Warp& warp, void** save) {
  const int lane = lanes_descend ? 31 - __builtin_clz(warp.runnable) : __builtin_ctz(warp.runnable);
  warp.runnable &= ~(1u << lane);
  here.thread = &warp.lanes[lane];
  switch_fiber(save, here.thread->stack_pointer);
}

inline void suspend() {
  Thread& self = *here.thread;
  if (self.warp->runnable) return run_next_lane(*self.warp, &self.stack_pointer);
  switch_fiber(&self.stack_pointer, scheduler_stack);
}

void finish_meeting(Warp& warp) {
  warp.operation(warp.lanes, warp.met);
  warp.runnable |= warp.met & ~(1u << here.thread->lane);
  warp.met = 0;
}

void meet_partly(Warp& warp, unsigned mask, Collective operation) {
  warp.partial[here.thread->lane] = mask;
  const unsigned lanes = mask & warp.alive;
  for (unsigned rest = lanes; rest; rest &= rest - 1)
    if (warp.partial[__builtin_ctz(rest)] != mask) return suspend();
  operation(warp.lanes, lanes);
  for (unsigned rest = lanes; rest; rest &= rest - 1) warp.partial[__builtin_ctz(rest)] = 0;
  warp.runnable |= lanes & ~(1u << here.thread->lane);
}

void release(Barrier& barrier) {
  for (size_t w = 0; w < block->warps.size(); ++w)
    for (unsigned rest = barrier.sleepers[w]; rest; rest &= rest - 1)
      block->warps[w].lanes[__builtin_ctz(rest)].out[0] = barrier.votes;
  here.thread->out[0] = barrier.votes;
  barrier.arrived = barrier.votes = 0;
  wake(*block, barrier.sleepers);
}

void release_if_complete(Cluster& cluster) {
  if (!cluster.arrived || cluster.arrived < cluster.alive) return;
  cluster.arrived = 0;
  ++cluster.phase;
  for (Block& member : cluster.blocks) wake(member, member.on_cluster);
}

// A thread that has ended no longer counts at any barrier.
[[noreturn]] void thread_main() {
  launch->entry(launch->arguments);
  Warp& warp = *here.thread->warp;
  warp.alive &= ~(1u << here.thread->lane);
  if (warp.met && warp.met == warp.alive) finish_meeting(warp);
  if (--block->alive && block->barriers[0].arrived == block->alive) release(block->barriers[0]);
  Cluster& cluster = *block->cluster;
  --cluster.alive;
  if (extras().cluster_arrivals > cluster.phase) --cluster.arrived;
  release_if_complete(cluster);
  progress();
  suspend();
  __builtin_unreachable();
}

uint3 unflatten(int64_t i, const int64_t (&dim)[3]) {
  return {unsigned(i % dim[0]), unsigned(i / dim[0] % dim[1]), unsigned(i / dim[0] / dim[1])};
}

unsigned char* map(size_t bytes, int protection) {
  void* memory =
      mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) fail("the emulator is out of memory");
  return static_cast<unsigned char*>(memory);
}

void start_threads(Block& fresh) {
  if (spare_stacks.empty()) spare_stacks.push_back(map(1024 * STACK_BYTES, PROT_READ | PROT_WRITE));
  fresh.stacks = spare_stacks.back();
  spare_stacks.pop_back();
  fresh.warps.resize((block_threads + 31) / 32);
  fresh.extras.resize(block_threads);
  for (int t = 0; t < block_threads; ++t) {
    Warp& warp = fresh.warps[t / 32];
    warp.runnable = warp.alive |= 1u << t % 32;
    void** top = reinterpret_cast<void**>(fresh.stacks + (t + 1) * STACK_BYTES);
    top[-2] = reinterpret_cast<void*>(thread_main);  // below it, the six registers to pop
    warp.lanes[t % 32] = {top - 8, {}, {}, &warp, t % 32, unflatten(t, launch->block)};
  }
}

void admit(int64_t number) {
  Cluster& cluster = clusters.emplace_back();
  cluster.alive = launch->cluster * block_threads;
  for (int rank = 0; rank < launch->cluster; ++rank) {
    Block& fresh = cluster.blocks.emplace_back(launch->shared);
    fresh.cluster = &cluster;
    fresh.rank = rank;
    fresh.alive = block_threads;
    fresh.index = unflatten(number * launch->cluster + rank, launch->grid);
    fresh.static_shared.assign(static_bytes, POISON);
    memset(fresh.dynamic_shared.data, POISON, launch->shared);
    start_threads(fresh);
  }
}

void arrange(std::vector<int>& order, size_t count) {
  order.resize(count);
  std::iota(order.begin(), order.end(), 0);
  if (launch->order == REVERSE) std::reverse(order.begin(), order.end());
  if (launch->order == RANDOM) std::shuffle(order.begin(), order.end(), generator);
}

// Runs the block until all its threads wait or spin. Returns whether any ran.
bool run(Block& next) {
  bool ready = false;
  for (Warp& warp : next.warps) ready |= (warp.runnable |= std::exchange(warp.polling, 0)) != 0;
  if (!ready) return false;
  block = &next;
  here.block_index = next.index;
  here.dynamic_shared = next.dynamic_shared.data;
  here.cluster_rank = next.rank;
  memcpy(static_begin, next.static_shared.data(), static_bytes);
  static std::vector<int> order;
  while (std::exchange(ready, false)) {
    arrange(order, next.warps.size());
    for (int w : order) {
      if (!next.warps[w].runnable) continue;
      ready = true;
      lanes_descend = launch->order == RANDOM ? generator() & 1 : launch->order == REVERSE;
      run_next_lane(next.warps[w], &scheduler_stack);
    }
  }
  memcpy(next.static_shared.data(), static_begin, static_bytes);
  if (!next.alive && !next.dynamic_shared.margins_intact())
    fail("a write outside dynamic shared memory");
  here.thread = nullptr;
  return true;
}

[[noreturn]] void report_deadlock() {
  for (Cluster& cluster : clusters)
    for (Block& stuck : cluster.blocks) {
      if (!stuck.alive) continue;
      int barriers = 0, mbarriers = 0, clustered = 0, spinning = 0;
      for (size_t w = 0; w < stuck.warps.size(); ++w) {
        for (Barrier& barrier : stuck.barriers) barriers += __builtin_popcount(barrier.sleepers[w]);
        mbarriers += __builtin_popcount(stuck.on_mbarrier[w]);
        clustered += __builtin_popcount(stuck.on_cluster[w]);
        spinning += __builtin_popcount(stuck.warps[w].polling);
      }
      fail(
          "deadlock: in block (%u, %u, %u), %d threads wait at a block barrier, %d at an "
          "mbarrier, %d at the cluster barrier, %d for lanes of their warp, and %d spin",
          stuck.index.x, stuck.index.y, stuck.index.z, barriers, mbarriers, clustered,
          stuck.alive - barriers - mbarriers - clustered - spinning, spinning);
    }
  fail("deadlock");
}

void retire(Cluster& cluster) {
  for (Block& member : cluster.blocks) spare_stacks.push_back(member.stacks);
}

// One warp at a time, so that the last to arrive stays behind longest. False if there is none.
bool resume_lingering(Cluster& cluster) {
  if (cluster.lingering.empty()) return false;
  Warp& warp = *cluster.lingering.front();
  cluster.lingering.erase(cluster.lingering.begin());
  warp.runnable |= std::exchange(warp.lingering, 0);
  progress();
  return true;
}

void run_grid() {
  static std::vector<int> waiting, ranks;
  arrange(waiting, launch->grid[0] * launch->grid[1] * launch->grid[2] / launch->cluster);
  size_t started = 0;
  while (started < waiting.size() || !clusters.empty()) {
    bool ran = false, spinning = false;
    for (Cluster& cluster : clusters) {
      arrange(ranks, cluster.blocks.size());
      bool cluster_ran = false;
      for (int rank : ranks) {
        cluster_ran |= run(cluster.blocks[rank]);
        for (Warp& warp : cluster.blocks[rank].warps) spinning |= warp.polling != 0;
      }
      ran |= cluster_ran;
      if (!cluster_ran || spinning) ran |= resume_lingering(cluster);
      if (!cluster.alive) retire(cluster);
    }
    clusters.remove_if([](Cluster& cluster) { return !cluster.alive; });
    const bool room = int64_t(clusters.size() + 1) * launch->cluster <= launch->resident;
    if (started < waiting.size() && (clusters.empty() || (spinning && room))) {
      admit(waiting[started++]);
      progress();
    } else if (!clusters.empty() && (!ran || (spinning && ++idle_rounds > IDLE_ROUNDS))) {
      report_deadlock();
    }
  }
}

// __shared__ is compiled as thread_local, so the kernel library's TLS segment is exactly its
// static shared memory. `run` swaps each block's contents in and out of it.
void find_static_shared() {
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* anchor) {
        auto* begin = static_cast<unsigned char*>(info->dlpi_tls_data);
        for (int i = 0; begin && i < info->dlpi_phnum; ++i) {
          const auto& segment = info->dlpi_phdr[i];
          if (segment.p_type != PT_TLS || anchor < begin || anchor >= begin + segment.p_memsz)
            continue;
          static_begin = begin;
          static_bytes = segment.p_memsz;
          return 1;
        }
        return 0;
      },
      launch->anchor());
  constexpr int64_t ANCHOR_SLACK = 16;
  if (int64_t(static_bytes) - ANCHOR_SLACK + launch->shared > launch->shared_limit)
    fail("%zu static and %ld dynamic bytes of shared memory do not fit", static_bytes,
         launch->shared);
}

// The kernel works on guarded copies of its tensors, so that an overrun is reported, not suffered.
std::unordered_map<int64_t, Guarded> copies;

void run_on_copies() {
  for (int i = 0; i < launch->argument_count; ++i) {
    const int64_t start = launch->storages[2 * i], bytes = launch->storages[2 * i + 1];
    if (!start || !launch->arguments[i]) continue;
    auto [entry, fresh] = copies.try_emplace(start, bytes, 16);
    if (fresh) memcpy(entry->second.data, reinterpret_cast<void*>(start), bytes);
    launch->arguments[i] += reinterpret_cast<int64_t>(entry->second.data) - start;
  }
  run_grid();
  for (auto& [start, copy] : copies) {
    if (!copy.margins_intact()) fail("a write just outside a tensor of %zu bytes", copy.size);
    memcpy(reinterpret_cast<void*>(start), copy.data, copy.size);
  }
}

void on_signal(int number, siginfo_t* info, void*) {
  if (number == SIGVTALRM) fail("still running after %ld s", launch->seconds);
  if (number != SIGSEGV) fail("%s", strsignal(number));
  auto* address = static_cast<unsigned char*>(info->si_addr);
  auto report_if_near = [address](const Guarded& memory, const char* what) {
    if (address >= memory.mapping && address < memory.mapping + memory.mapped)
      fail("out of range: byte %td of %s of %zu bytes", address - memory.data, what, memory.size);
  };
  if (here.thread) report_if_near(block->dynamic_shared, "dynamic shared memory");
  for (auto& [start, copy] : copies) report_if_near(copy, "a tensor");
  fail("out of range: address %p", address);
}

}  // namespace

constexpr size_t GUARD = 256 * PAGE;

Guarded::Guarded(size_t bytes, size_t alignment) : size(bytes) {
  const size_t usable = (bytes + PAGE - 1) / PAGE * PAGE;
  mapped = usable + 2 * GUARD;
  mapping = map(mapped, PROT_NONE);
  mprotect(mapping + GUARD, usable, PROT_READ | PROT_WRITE);
  data = mapping + GUARD + (usable - bytes) / alignment * alignment;
  std::fill(mapping + GUARD, data, MARGIN);
  std::fill(data + size, mapping + mapped - GUARD, MARGIN);
}

Guarded::~Guarded() { munmap(mapping, mapped); }

bool Guarded::margins_intact() const {
  auto untouched = [](unsigned char byte) { return byte == MARGIN; };
  return std::all_of(mapping + GUARD, data, untouched) &&
         std::all_of(data + size, mapping + mapped - GUARD, untouched);
}

void* working_copy(void* address) {
  for (auto& [start, copy] : copies)
    if (const size_t offset = reinterpret_cast<int64_t>(address) - start; offset < copy.size)
      return copy.data + offset;
  return address;
}

void meet(unsigned mask, Collective operation) {
  Warp& warp = *here.thread->warp;
  const unsigned self = 1u << here.thread->lane;
  if (!(mask & self)) fail("a lane is missing from its own mask %#x", mask);
  if (warp.alive & ~mask) return meet_partly(warp, mask, operation);
  if (warp.met && warp.operation != operation) fail("a warp's lanes are at different operations");
  warp.operation = operation;
  if ((warp.met |= self) == warp.alive) return finish_meeting(warp);
  suspend();
}

void sleep(Sleepers& sleepers) {
  sleepers[here.thread->warp - block->warps.data()] |= 1u << here.thread->lane;
  suspend();
}

void wake(Block& owner, Sleepers& sleepers) {
  for (size_t w = 0; w < owner.warps.size(); ++w)
    owner.warps[w].runnable |= std::exchange(sleepers[w], 0);
}

ThreadExtras& extras() {
  return block->extras[(here.thread->warp - block->warps.data()) * 32 + here.thread->lane];
}

int barrier(int id, int threads, bool wait, bool vote) {
  if (id < 0 || id > 15 || threads % 32) fail("no barrier %d for %d threads", id, threads);
  Barrier& barrier = block->barriers[id];
  Thread& self = *here.thread;
  barrier.votes += vote;
  if (wait) barrier.sleepers[self.warp - block->warps.data()] |= 1u << self.lane;
  if (++barrier.arrived == (threads ? threads : block->alive)) release(barrier);
  if (!wait) return linger(), 0;
  // Even the last to arrive yields, so that the chosen order of warps holds after each barrier.
  switch_fiber(&self.stack_pointer, scheduler_stack);
  return self.out[0];
}

void cluster_arrive() {
  Cluster& cluster = *block->cluster;
  if (extras().cluster_arrivals++ > cluster.phase) fail("two cluster arrivals without a wait");
  ++cluster.arrived;
  release_if_complete(cluster);
  linger();
}

void cluster_wait() {
  while (block->cluster->phase < extras().cluster_arrivals) sleep(block->on_cluster);
}

void poll() {
  here.thread->warp->polling |= 1u << here.thread->lane;
  suspend();
}

void linger() {
  if (!lanes_descend) return;  // In the random order that is a toss, which a warp shares.
  Warp& warp = *here.thread->warp;
  if (!warp.lingering) block->cluster->lingering.push_back(&warp);
  warp.lingering |= 1u << here.thread->lane;
  suspend();
}

void progress() { idle_rounds = 0; }

void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int used = std::min(vsnprintf(message, 400, format, values), 399);
  va_end(values);
  if (const Thread* self = here.thread)
    snprintf(message + used, sizeof message - used,
             ", in thread (%u, %u, %u) of block (%u, %u, %u)", self->index.x, self->index.y,
             self->index.z, here.block_index.x, here.block_index.y, here.block_index.z);
  siglongjmp(escape, 1);
}

// Returns what went wrong, or null.
extern "C" const char* emulate(const Launch* request) {
  launch = request;
  block_threads = launch->block[0] * launch->block[1] * launch->block[2];
  auto narrow = [](const int64_t* d) {
    return uint3{unsigned(d[0]), unsigned(d[1]), unsigned(d[2])};
  };
  here = {nullptr, {}, narrow(launch->block), narrow(launch->grid),
          nullptr, 0,  int(launch->cluster)};
  generator.seed(launch->seed);
  message[0] = 0;

  constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGVTALRM};
  struct sigaction ours = {}, theirs[std::size(SIGNALS)];
  ours.sa_sigaction = on_signal;
  ours.sa_flags = SA_SIGINFO;
  for (size_t i = 0; i < std::size(SIGNALS); ++i) sigaction(SIGNALS[i], &ours, &theirs[i]);
  sigevent alarm = {};
  alarm.sigev_notify = SIGEV_THREAD_ID;
  alarm.sigev_signo = SIGVTALRM;
  alarm._sigev_un._tid = gettid();
  timer_t watchdog;
  const itimerspec limit = {{}, {launch->seconds, 0}};
  const bool watched = timer_create(CLOCK_THREAD_CPUTIME_ID, &alarm, &watchdog) == 0;
  if (watched) timer_settime(watchdog, 0, &limit, nullptr);

  if (!sigsetjmp(escape, 1)) {
    find_static_shared();
    run_on_copies();
  }

  if (watched) timer_delete(watchdog);
  for (size_t i = 0; i < std::size(SIGNALS); ++i) sigaction(SIGNALS[i], &theirs[i], nullptr);
  for (Cluster& cluster : clusters) retire(cluster);
  clusters.clear();
  copies.clear();
  return message[0] ? message : nullptr;
}

// Kernels are built with -fsanitize=alignment,bounds, whose checks call these.
struct SourceLine {
  const char* file;
  unsigned line;
};

extern "C" void __ubsan_handle_type_mismatch_v1_abort(const SourceLine* at, void*) {
  fail("misaligned access at %s:%u", at->file, at->line);
}

extern "C" void __ubsan_handle_out_of_bounds_abort(const SourceLine* at, long index) {
  fail("out of range: index %d at %s:%u", int(index), at->file, at->line);
}

}  // namespace emu
