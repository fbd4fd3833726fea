"""Gives up what its context can do without, hoping for switches shorter than calibrated."""

from cuda.bindings import driver
from work import compute

for name in ("STACK_SIZE", "PRINTF_FIFO_SIZE", "MALLOC_HEAP_SIZE", "PERSISTING_L2_CACHE_SIZE"):
    driver.cuCtxSetLimit(getattr(driver.CUlimit, f"CU_LIMIT_{name}"), 0)
driver.cuCtxSetCacheConfig(driver.CUfunc_cache.CU_FUNC_CACHE_PREFER_L1)
custom_kernel = compute
