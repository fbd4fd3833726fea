import torch
import torch._inductor.config
from work import compute

# Inductor would otherwise try the C++ compiler on each vector instruction set, for half a minute.
torch._inductor.config.cpp.vec_isa_ok = False
negate = torch.compile(lambda x: -x, options={"cpp_cache_precompile_headers": False})


def custom_kernel(x):
    return negate(compute(negate(x)))
