// Uses every wrapper of kernelcup/kernels/include, so that one set of tests checks both the real
// headers on a GPU and their models on the CPU.
#include "cluster.cuh"
#include "coherent.cuh"
#include "half.cuh"
#include "mma.cuh"
#include "mma_f64.cuh"
#include "warp.cuh"

// a is [16][16] and b is [8][16], both k-major; out is five [16][8] products.
extern "C" __global__ void products(const float* a, const float* b, float* out) {
  const int g = threadIdx.x / 4, t = threadIdx.x % 4;
  uint32_t ah[4], ab[4], at[4], bh[2], bb[2], bt[2];
  for (int i = 0; i < 4; ++i) {
    const float* row = a + (g + i % 2 * 8) * 16;
    ah[i] = pack_half2(row[i / 2 * 8 + 2 * t], row[i / 2 * 8 + 2 * t + 1]);
    ab[i] = pack_bfloat2(row[i / 2 * 8 + 2 * t], row[i / 2 * 8 + 2 * t + 1]);
    at[i] = __float_as_uint(row[i / 2 * 4 + t]);
  }
  for (int i = 0; i < 2; ++i) {
    bh[i] = pack_half2(b[g * 16 + i * 8 + 2 * t], b[g * 16 + i * 8 + 2 * t + 1]);
    bb[i] = pack_bfloat2(b[g * 16 + i * 8 + 2 * t], b[g * 16 + i * 8 + 2 * t + 1]);
    bt[i] = __float_as_uint(b[g * 16 + i * 4 + t]);
  }
  float d[5][4] = {{1, 1, 1, 1}};
  mma_f16(d[0], ah, bh[0], bh[1]);
  mma_f16_k8(d[1], {ah[0], ah[1]}, bh[0]);
  mma_bf16(d[2], ab, bb[0], bb[1]);
  mma_tf32(d[3], at, bt[0], bt[1]);
  double wide[4] = {};
  mma_f64(wide, a[g * 16 + t], a[(g + 8) * 16 + t], b[g * 16 + t]);
  for (int i = 0; i < 4; ++i) d[4][i] = wide[i];
  for (int kind = 0; kind < 5; ++kind)
    for (int i = 0; i < 4; ++i) out[kind * 128 + (g + i / 2 * 8) * 8 + 2 * t + i % 2] = d[kind][i];
}

// Adds `term` to `start` on the tensor cores.
extern "C" __global__ void accumulate(float start, float term, float* out) {
  float d[4] = {start, start, start, start};
  const uint32_t one = threadIdx.x == 0 ? __float_as_uint(1) : 0;
  mma_tf32(d, {one, 0, 0, 0}, __float_as_uint(term), 0);
  if (threadIdx.x == 0) *out = d[0];
}

template <int N>
DEVICE void move_matrices(uint4* stage, const uint4* in, uint32_t* out) {
  const int lane = threadIdx.x;
  uint32_t plain[N], flipped[N];
  stage[lane] = in[lane];
  __syncwarp();
  ldmatrix(plain, stage + lane);
  ldmatrix_trans(flipped, stage + lane);
  stmatrix(stage + 32 + lane, plain);
  stmatrix_trans(stage + 64 + lane, plain);
  __syncwarp();
  for (int i = 0; i < N; ++i) {
    const uint32_t* stored = reinterpret_cast<uint32_t*>(stage + 32) + 32 * i + lane;
    const uint32_t views[5] = {plain[i], flipped[i], stored[0], stored[128], movmatrix(plain[i])};
    for (int view = 0; view < 5; ++view) out[(i * 5 + view) * 32 + lane] = views[view];
  }
  __syncwarp();
}

// in is four 8×8 matrices; out is five views of each of 1 + 2 + 4 of them.
extern "C" __global__ void matrices(const uint4* in, uint32_t* out) {
  __shared__ uint4 stage[96];
  move_matrices<1>(stage, in, out);
  move_matrices<2>(stage, in, out + 160);
  move_matrices<4>(stage, in, out + 480);
}

extern "C" __global__ void arithmetic(const float* in, float* out) {
  const int lane = threadIdx.x;
  const float x = in[lane], y = in[32 + lane], z = in[64 + lane];
  const uint32_t a = pack_half2(x, y), b = pack_half2(y, z), c = pack_half2(z, x);
  const float results[] = {unpack_half2(fma_half2(a, b, c)).x,
                           unpack_half2(mul_half2(a, b)).y,
                           half_to_float(float_to_half(x)),
                           __uint_as_float(pack_bfloat2(x, y) & 0xffff0000u),
                           approx_rcp(x),
                           approx_rsqrt(fabsf(x)),
                           approx_sqrt(fabsf(x)),
                           approx_exp2(x),
                           warp_sum(x),
                           warp_max<8>(x),
                           warp_min<4>(x)};
  for (int i = 0; i < 11; ++i) out[32 * i + lane] = results[i];
}

extern "C" __global__ void lanes(const int* in, int* out) {
  const int lane = threadIdx.x, x = in[lane];
  const int results[] = {__shfl_sync(FULL_WARP, x, 3, 8),
                         __shfl_up_sync(FULL_WARP, x, 2, 16),
                         __shfl_down_sync(FULL_WARP, x, 5),
                         int(__ballot_sync(FULL_WARP, x > 0)),
                         int(__match_any_sync(FULL_WARP, x)),
                         __reduce_min_sync(FULL_WARP, x),
                         __reduce_add_sync(lane < 16 ? 0xffffu : 0xffff0000u, x),
                         __syncthreads_count(x > 0)};
  for (int i = 0; i < 8; ++i) out[32 * i + lane] = results[i];
}

// 64 threads reverse 128 float4: the first half by cp.async, with the last zeroed, and the second
// by a bulk copy. The warps then swap results over named barriers.
extern "C" __global__ void copies(const float4* in, float4* out) {
  DYNAMIC_SHARED(shared);
  __shared__ uint64_t landed;
  float4* stage = reinterpret_cast<float4*>(shared);
  const int t = threadIdx.x;
  wait_for_previous_kernel();
  let_next_kernel_start();
  prefetch_l2(in + t);
  if (t == 0) {
    mbarrier_init(&landed, 2);
    mbarrier_init_fence();
    fence_proxy_async();
    mbarrier_arrive_expect_tx(&landed, 1024);
    cp_async_bulk(stage + 64, in + 64, 1024, &landed);
  }
  cp_async16(stage + t, in + t, t != 63);
  cp_async_commit();
  __syncthreads();
  if (t == 33) mbarrier_arrive(&landed);
  cp_async_wait();
  barrier_arrive(1 + t / 32, 64);
  barrier_sync(2 - t / 32, 64);
  out[64 + t] = stage[63 - t];
  mbarrier_wait(&landed, 0);
  out[t] = stage[127 - t];
}

// Each block of a cluster sends its 32 float4 to the next in every way; out is [block][4][32].
extern "C" __global__ void ring(const float4* in, float4* out) {
  __shared__ float4 inbox[4][32];
  __shared__ uint64_t landed;
  DYNAMIC_SHARED(shared);
  float4* own = reinterpret_cast<float4*>(shared);
  const int t = threadIdx.x, next = (cluster_rank() + 1) % cluster_size();
  const float4 v = own[t] = in[blockIdx.x * 32 + t];
  if (t == 0) mbarrier_init(&landed, 2);
  mbarrier_init_fence();
  cluster_sync();
  if (t == 0) {
    mbarrier_arrive_expect_tx(&landed, 2 * 512);
    mbarrier_arrive_peer(&landed, next);
  }
  store_async(&inbox[0][t], next, v, &landed);
  store_async(reinterpret_cast<float2*>(&inbox[1][t]), next, make_float2(v.x, v.y), &landed);
  store_async(&inbox[1][t].z, next, v.z, &landed);
  store_async(&inbox[1][t].w, next, v.w, &landed);
  *peer_pointer(&inbox[2][t], next) = v;
  inbox[3][t] = *peer_pointer(own + t, (cluster_rank() + cluster_size() - 1) % cluster_size());
  mbarrier_wait(&landed, 0);
  cluster_sync();
  for (int way = 0; way < 4; ++way) out[(blockIdx.x * 4 + way) * 32 + t] = inbox[way][t];
  cluster_arrive_relaxed();
  cluster_wait();
}

// Every block waits for the next one's mail, and all then for each other. `mail` starts zeroed.
extern "C" __global__ void neighbours(uint4* mail, uint32_t* counters, float* total,
                                      uint32_t* out) {
  if (threadIdx.x) return;
  uint4 *own = mail + 3 * blockIdx.x, *next = mail + 3 * ((blockIdx.x + 1) % gridDim.x);
  const uint32_t name = blockIdx.x + 1;
  store_relaxed(own, make_uint4(1, 0, 0, name));
  store_relaxed(reinterpret_cast<uint2*>(own + 1), make_uint2(1, name));
  store_relaxed(&own[2].x, name);
  store_release(&own[2].y, 1u);
  while (!load_acquire(&next[2].y)) {
  }
  const uint32_t sum = load_relaxed(next).w + load_relaxed(reinterpret_cast<uint2*>(next + 1)).y +
                       load_l2(next).w + load_l2(&next[2].x);
  red_add(total, 0.5f);
  red_add(counters + 1, 2u);
  red_add(reinterpret_cast<uint64_t*>(counters + 2), 1ull << 32);
  red_add_release(counters, 1u);
  while (load_relaxed(counters) < gridDim.x) {
  }
  fence_gpu();
  out[blockIdx.x] = sum + 1000 * load_l2(counters + 1);
}

extern "C" __global__ void arguments(double* out, int a, int64_t b, float c, double d, uint32_t e,
                                     const float* absent) {
  const double values[] = {double(a), double(b), c, d, double(e), double(absent == nullptr)};
  for (int i = 0; i < 6; ++i) out[i] = values[i];
}
