"""The library's eigh, eigvalsh and eigh_many beside torch and cuSOLVER's XsyevBatched.

python -m benchmarks.eigh_library [BATCHxN[:DTYPE] | many | ranked ...]

The inputs are covariance matrices whose k-th eigenvalue goes as 1/k. Times are medians of CUDA
events, with a cold L2. Errors are the batch's largest, in epsilons: ‖AQ − QL‖/‖A‖ and ‖QᴴQ − I‖/√n,
in the Frobenius norm.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchmarks.eigh_grid import FLUSH_BYTES, median_seconds
from kernelcup.kernels import eigh, eigh_many, eigvalsh
from kernelcup.kernels.eigensolver import cusolver
from reference import generate_input
from tests.eigensolver.hard_matrices import covariances, frobenius_errors

ROWS = ["1000000x3", "100000x8", *(f"1x{n}" for n in (1024, 2048, 4096, 8192, 11008)), "many"]
ROWS += [f"{shape}:float64" for shape in ("1x512", "64x512", "1x4096", "16x24", "1000x64")]
ROWS += ["1000x64:complex64", "1x512:complex64", "ranked"]
RANKED = [(20, 32), (40, 176), (40, 352), (640, 512), (60, 1024), (8, 2048), (1, 4096)]
MANY_ORDERS = [round(50 * (3072 / 50) ** (i / 23)) for i in range(24)]
TORCH_MOST_MATRICES = 16384  # cuSOLVER refuses torch's call for about twice this
SELF_WARMING_SECONDS = 0.3


def timed(solver: Callable[[Any], Any], a: Any, flush: Tensor) -> tuple[float, Any]:
    """Milliseconds, and the answer. The solver has been called on this type before."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    answer = solver(a)
    end.record()
    end.synchronize()
    if (first := start.elapsed_time(end)) > 1e3 * SELF_WARMING_SECONDS:
        return first, answer
    return 1e3 * median_seconds(solver, a, flush), answer


def report(row: str, flush: Tensor) -> None:
    shape, _, dtype = row.partition(":")
    batch, n = map(int, shape.split("x"))
    a = covariances(batch, n, getattr(torch, dtype or "float32"), "cuda")
    solvers: dict[str, Callable[[Tensor], Any]] = {"ours": eigh}
    if batch <= TORCH_MOST_MATRICES:
        solvers |= {"torch": torch.linalg.eigh, "Xsyev": cusolver.xsyev_batched}
    cells = []
    for name, solver in solvers.items():
        solver(a if solver is eigh else a[:2, :600, :600])
        time, answer = timed(solver, a, flush)
        residual, defect = (error.max() for error in frobenius_errors(a, *answer))
        cells.append(f"{name} {time:8.3f} ms ({residual:.1f}, {defect:.1f})")
    eigvalsh(a)
    print(f"{row:18}", *cells, f"eigvalsh {timed(eigvalsh, a, flush)[0]:.3f} ms", sep="  ")


def report_many(flush: Tensor) -> None:
    factors = [covariances(1, n, torch.float32, "cuda")[0] for n in MANY_ORDERS]
    solvers: dict[str, Callable[[list[Tensor]], Any]] = {
        "eigh_many": eigh_many,
        "a loop over eigh": lambda factors: [eigh(a) for a in factors],
        "a loop over torch": lambda factors: [torch.linalg.eigh(a) for a in factors],
    }
    for name, solver in solvers.items():
        solver(factors)
        print(f"24 factors from 50 to 3072, {name}: {timed(solver, factors, flush)[0]:.1f} ms")


def report_ranked(flush: Tensor) -> None:
    """On the problem's inputs."""
    for batch, n, case in [*((*shape, "dense") for shape in RANKED), (640, 512, "clustered")]:
        a, cells = generate_input(batch, n, cond=1, seed=1, case=case), []
        for precision in ("high", "fast"):
            for function in (eigh, eigvalsh):
                solver = functools.partial(function, precision=precision)
                solver(a)
                cells.append(f"{function.__name__} {precision} {timed(solver, a, flush)[0]:7.3f}")
        print(f"{batch:>4}x{n:<5} {case:10}", *cells, "ms", sep="  ")


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    scratch = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    for wanted in sys.argv[1:] or ROWS:
        named = {"many": report_many, "ranked": report_ranked}
        named.get(wanted, functools.partial(report, wanted))(scratch)
