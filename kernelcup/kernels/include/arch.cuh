// What the card has. jit.py sets these from its record in arch.py, and the defaults are Hopper's.
// They differ from __CUDA_ARCH__'s features where a card stands in for another.
#pragma once

#ifndef SHARED_PER_BLOCK
#define SHARED_PER_BLOCK 232448  // bytes
#endif
#ifndef HAS_TMA
#define HAS_TMA 1  // with clusters, stmatrix, and mbarriers that count bytes
#endif
#ifndef HAS_SETMAXNREG
#define HAS_SETMAXNREG 1
#endif
#ifndef HAS_WGMMA
#define HAS_WGMMA 1
#endif
