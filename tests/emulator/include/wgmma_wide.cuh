// The model of wgmma_bf16 takes any width.
#pragma once
#include "wgmma.cuh"
