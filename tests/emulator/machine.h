// What a kernel compiled for the CPU may ask of the emulator. No standard header is included,
// which keeps a kernel's compile short.
#pragma once

struct uint3 {
  unsigned x, y, z;
};

namespace emu {

struct Warp;
struct Block;

struct Thread {
  void* stack_pointer;
  alignas(16) unsigned in[12];  // this lane's operands of a warp-wide operation
  alignas(16) unsigned out[4];  // and its results
  Warp* warp;
  int lane;
  uint3 index;
};

struct Place {
  Thread* thread;
  uint3 block_index, block_dim, grid_dim;
  unsigned char* dynamic_shared;
  int cluster_rank, cluster_size;
};

extern Place here;

// A warp-wide operation: computes `out` from `in` for the lanes in `mask`.
using Collective = void (*)(Thread* lanes, unsigned mask);

// Waits for the lanes in `mask`; the last to come runs the operation, once.
void meet(unsigned mask, Collective operation);

void shuffle(Thread*, unsigned), ballot(Thread*, unsigned), match_any(Thread*, unsigned);
void reduce(Thread*, unsigned), sync_warp(Thread*, unsigned), transpose(Thread*, unsigned);
void mma_f16(Thread*, unsigned), mma_f16_k8(Thread*, unsigned), mma_bf16(Thread*, unsigned);
void mma_tf32(Thread*, unsigned);
void load_matrices(Thread*, unsigned), store_matrices(Thread*, unsigned);
enum Reduction { SUM, MIN_SIGNED, MAX_SIGNED, MIN_UNSIGNED, MAX_UNSIGNED, AND, OR, XOR };

// Returns how many threads came with `vote` set. `threads` is 0 for the whole block.
int barrier(int id, int threads, bool wait, bool vote = false);
void cluster_arrive();
void cluster_wait();

void poll();      // This thread may be spinning: let all others run first.
void linger();    // This thread has arrived without waiting: those it lets go may get far ahead.
void progress();  // This thread wrote something that another may be spinning on.
[[noreturn]] void fail(const char* format, ...);

// Fails unless these bytes are this block's shared memory, aligned as asked.
void check_shared(const void* pointer, unsigned bytes, unsigned alignment);
unsigned shared_offset(const void* pointer);
// The kernel works on copies of its tensors. This finds one from the original's address.
void* working_copy(void* address);
void* in_peer(const void* local, int rank);

void copy_async(void* shared, const void* source, bool inside);
void commit_copies();
void await_copies(int pending);
void count_copies(void* barrier);  // This thread's are now waited for at the mbarrier.
void mbarrier_init(void* barrier, unsigned arrivals);
void mbarrier_update(void* barrier, int rank, unsigned arrivals, unsigned expected_bytes);
void mbarrier_wait(void* barrier, unsigned parity);
void copy_counted(void* local, int rank, const void* source, unsigned bytes, void* barrier);

}  // namespace emu
