"""Which solver takes a batch [batch, n, n]."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.dispatch import Dispatcher, Route, direct
from kernelcup.kernels.eigensolver import involution, refine, small, syevd, vendor
from kernelcup.kernels.eigensolver.small import heev, tiny

# In fp32 above n = 4, a thread takes so long over a matrix that a CTA is quicker for small batches.
_ALWAYS_TINY_ORDER, _LEAST_TINY_BATCH = 4, 4096
# Refinement's launches and waits take about 3 ms. Under both this n and this batch·n², cuSOLVER may
# be done by then.
_LEAST_REFINED_ORDER, _LEAST_REFINED_ELEMENTS = 512, 2**23


class EighCall(NamedTuple):
    a: Tensor  # contiguous
    precision: str


class Solvers(NamedTuple):
    """Each takes the matrices and the precision."""

    name: str
    eigh: Callable[[Tensor, str], tuple[Tensor, Tensor]]
    eigvalsh: Callable[[Tensor, str], Tensor]


def choose(a: Tensor, precision: str) -> Solvers:
    """`submission.py` takes the same routes for the problem's inputs."""
    batch, n, _ = a.shape
    if not jit.can_launch(a.device):
        return VENDOR
    if a.is_complex():
        return HEEV if heev.supports(a) else VENDOR
    is_double = a.dtype == torch.float64
    if n <= tiny.LARGEST_ORDER and (
        is_double or n <= _ALWAYS_TINY_ORDER or batch >= _LEAST_TINY_BATCH or not small.supports(a)
    ):
        return TINY
    if is_double:
        if heev.supports(a):
            return HEEV
        is_large = n >= _LEAST_REFINED_ORDER or a.numel() >= _LEAST_REFINED_ELEMENTS
        has_fast_fp64 = jit.current_gpu(a.device).arch.fast_fp64  # for refinement's products
        return REFINED if is_large and has_fast_fp64 and syevd.supports(a) else VENDOR
    if small.supports(a):
        return SMALL
    general = SYEVD if syevd.supports(a) else VENDOR
    if precision == "fast" and involution.worth_probing(a):  # It is too rough for "high".
        return Solvers(
            f"involution probe, then {general.name}",
            functools.partial(_probed, general),
            functools.partial(_probed_values, general),
        )
    return general


def _probed(general: Solvers, a: Tensor, precision: str) -> tuple[Tensor, Tensor]:
    if syevd.capturing(a):
        return general.eigh(a, precision)
    probe = involution.Probe(a)
    started = syevd.speculative_start(a, cancelled=probe.answer)
    if probe.wait():
        return involution.solve(a, lambda rest: general.eigh(rest, precision))
    return syevd.solve(a, precision, started) if started else general.eigh(a, precision)


def _probed_values(general: Solvers, a: Tensor, precision: str) -> Tensor:
    if not syevd.capturing(a) and involution.Probe(a).wait():
        return involution.eigenvalues(a, lambda rest: general.eigvalsh(rest, precision))
    return general.eigvalsh(a, precision)


def _refined(a: Tensor, precision: str) -> tuple[Tensor, Tensor]:
    if syevd.capturing(a):
        return vendor.solve(a)
    return refine.solve(a, lambda rough: eigh(EighCall(rough, "high")), vendor.solve)


TINY = Solvers("syevj_thread", lambda a, _: tiny.solve(a), lambda a, _: tiny.eigenvalues(a))
HEEV = Solvers("heev_block", lambda a, _: heev.solve(a), lambda a, _: heev.eigenvalues(a))
SMALL = Solvers("syev_block", small.solve, small.eigenvalues)
SYEVD = Solvers("syevd", syevd.solve, syevd.eigenvalues)
REFINED = Solvers("fp32, refined", _refined, lambda a, precision: _refined(a, precision)[0])
VENDOR = Solvers("vendor", vendor.solve, vendor.eigenvalues)


def _route(function: str, call: EighCall, gpu: Gpu | None) -> Route:
    solvers = choose(*call)
    solver = getattr(solvers, function)
    return direct(solvers.name, lambda call: solver(*call))


eigh: Dispatcher[EighCall, tuple[Tensor, Tensor]]
eigvalsh: Dispatcher[EighCall, Tensor]
eigh = Dispatcher("eigh", functools.partial(_route, "eigh"))
eigvalsh = Dispatcher("eigvalsh", functools.partial(_route, "eigvalsh"))
