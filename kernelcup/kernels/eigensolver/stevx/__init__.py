"""The solver for "fast" up to n = 192: one launch reduces the matrices, and one does the rest."""

from pathlib import Path

from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import launches

LEAST_ORDER, LARGEST_ORDER = 33, 192

_SYTD2, _SOURCE = (Path(__file__).with_name(f"{name}.cu") for name in ("sytd2_mma", "stevx"))
_SYTD2_THREADS, _SLICE, _WORKERS = 256, 62, 128


def supports(a: Tensor) -> bool:
    arch, n = jit.current_gpu(a.device).arch, a.shape[-1]
    has_room = _shared_bytes(n, True) <= arch.shared_per_block
    return LEAST_ORDER <= n <= LARGEST_ORDER and arch.fast_fp64 and has_room


def beats_stedc(a: Tensor) -> bool:
    """Beyond two waves it gains little with the vectors, and loses where eigenvalues cluster."""
    batch, n, _ = a.shape
    return supports(a) and batch * -(-n // _SLICE) <= 2 * jit.current_gpu(a.device).sm_count


def solve(a: Tensor) -> tuple[Tensor, Tensor]:
    """(L, Q) from the lower triangles of contiguous fp32 `a`."""
    values, vectors = launches.replayed(_phases, a, True)
    return values, vectors.mT


def eigenvalues(a: Tensor) -> Tensor:
    return launches.replayed(_phases, a, False)[0]


def _phases(a: Tensor, with_vectors: bool) -> tuple[Tensor, ...]:
    batch, n, _ = a.shape
    sizes = (a.numel(), batch * n, batch * n, batch * n, batch, batch)
    reduction = a.new_empty(sum(sizes)).split_with_sizes(sizes)
    kernel = launches.load(_SYTD2, "sytd2_mma", FRAME=max(128, n + -n % 64))
    kernel.launch(batch, _SYTD2_THREADS, a, n, *reduction)

    values, vectors = a.new_empty(batch, n), a.new_empty(a.shape) if with_vectors else None
    shared = _shared_bytes(n, with_vectors)
    kernel = launches.load(
        _SOURCE,
        "stevx",
        BLOCKS=-(-n // 16),
        EVEN=n % 2 == 0,
        WITH_VECTORS=with_vectors,
        SHARED_BYTES=shared,
    )
    grid, threads = (batch, -(-n // _SLICE)), _WORKERS * (1 + with_vectors)
    kernel.launch(grid, threads, *reduction, values, vectors, n, shared=shared, pdl=with_vectors)
    return (values,) if vectors is None else (values, vectors)


def _shared_bytes(n: int, with_vectors: bool) -> int:
    """The tridiagonal matrix; then the solutions of its recurrences, and the panels."""
    blocks = -(-n // 16)
    return 1024 * (blocks + 2 + with_vectors * (9 * blocks + blocks * (blocks + 1) // 2 + 11))
