// Fills `count` words with zeros, a word to a thread. LAPACK: laset.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(256) clear(uint32_t* words, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) words[i] = 0;
}
