// One mistake of each kind that the emulator is there to find.
#include "async.cuh"
#include "coherent.cuh"

extern "C" __global__ void faulty(int fault, float* data) {
  DYNAMIC_SHARED(shared);
  __shared__ float row[64];
  __shared__ uint64_t landed;
  float* stage = reinterpret_cast<float*>(shared);
  const int t = threadIdx.x;
  if (fault == 0) barrier_sync(1 + t / 32, 64);
  if (fault == 1) while (!load_relaxed(data)) {}
  if (fault == 2) *reinterpret_cast<float4*>(data + 1) = make_float4(1, 2, 3, 4);
  if (fault == 3) row[t + 1] = 1;
  if (fault == 4) stage[t + 1] = 1;
  if (fault == 5) data[t + 1] = 1;
  if (fault == 6) data[t - 1] = 1;
  if (fault == 7) mbarrier_wait(&landed, 0);
  if (fault == 8) while (!*static_cast<volatile float*>(data)) {}
  if (fault == 9) data[t] = row[t] + stage[t];
  if (fault == 10 && t < 16) {  // reads before the copy has been awaited
    stage[4 * t] = 0;
    cp_async16(stage + 4 * t, data + 4 * t);
    data[4 * t] = stage[4 * t];
  }
  if (fault == 11) {  // no barrier between the first warp's write and the second's read
    if (t < 32) row[t] = 1;
    data[t] = row[t % 32];
  }
  if (fault == 12 && t >= 32) {  // reads after it has let the other warp write
    row[t] = 1;
    barrier_arrive(1, 64);
    data[t] = row[t];
  } else if (fault == 12) {
    barrier_sync(1, 64);
    row[t + 32] = 2;
  }
}
