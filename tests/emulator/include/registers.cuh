// A CPU has no register budget to move.
#pragma once
#include "common.cuh"

template <int COUNT>
DEVICE void raise_registers_to() {}

template <int COUNT>
DEVICE void lower_registers_to() {}
