// Never launched. The driver says how large a cluster a stream can hold only for a given kernel.
extern "C" __global__ void empty() {}
