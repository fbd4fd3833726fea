// The driver says how large a cluster a stream can hold only for a given kernel. Launched, this one
// holds its stream back for a few microseconds.
extern "C" __global__ void empty() {}
