"""Scaling and Householder tridiagonalisation: scale·A = H₀H₁… T …H₁H₀ for each matrix."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from kernelcup.kernels import jit

PADDING = 32
LARGEST_HALF = 8192
LARGEST_SINGLE = 768

_HERE = Path(__file__).parent
_SHARED_BYTES = 232448
_RESIDENT_SIZE = 512
_LEAST_SIDE_FOR_TEAMS = 64  # in blocks; below it a cluster holds the whole matrix
_BLOCK_HALVES = 64 * 64
# The frames of exact.cu, each with the smallest cluster whose registers hold it.
_CLUSTER_OF_FRAME = {112: 1, 192: 1, 288: 2, 384: 4, 512: 8, 768: 16}


class Reduction(NamedTuple):
    """With P the size rounded up to PADDING: reflectors [B, P, P], scales [B], the others [B, P].

    Hₖ = I − taus[k]·v·vᵀ, where v is row k of `reflectors`, zero up to column k.
    """

    diagonal: Tensor
    offdiagonal: Tensor
    reflectors: Tensor
    taus: Tensor
    scales: Tensor


def reduce_in_half(a: Tensor, laps: Tensor | None = None, **defines: int) -> Reduction:
    """Reduce the lower triangles of contiguous fp32 `a`, storing the matrix and V in fp16.

    `laps`, zeroed int32 [2, 32, 16, 12], receives the two kernels' cycles (stopwatch.cuh).
    """
    batch, n, _ = a.shape
    padded = _round_up(n, PADDING)
    side = _round_up(padded, 64) // 64
    blocks = side * (side + 1) // 2
    diagonal, offdiagonal, taus = a.new_empty(3, batch, padded)
    reflectors = a.new_empty(batch, padded, padded, dtype=torch.float16)
    packed = a.new_empty(batch, blocks * _BLOCK_HALVES, dtype=torch.float16)
    scales = a.new_empty(batch)
    pack = jit.load(_HERE / "pack.cu", "pack")
    squares = a.new_zeros(batch, dtype=torch.int32) if padded > _RESIDENT_SIZE else None
    pack.launch(batch * blocks, 128, a, _magnitudes(a), packed, scales, squares, n, padded, blocks)

    results = (reflectors, taus, diagonal, offdiagonal)
    cluster_laps, resident_laps = (None, None) if laps is None else laps
    if squares is not None:
        _share_out(packed, blocks, squares, results, cluster_laps, defines)
    resident = jit.load(_HERE / "resident.cu", "resident", STOPWATCH=laps is not None, **{k[2:]: v for k, v in defines.items() if k[:2] == "R_"})
    resident.launch(
        batch, 384, packed, blocks, padded, *results, resident_laps, shared=_SHARED_BYTES
    )
    return Reduction(diagonal, offdiagonal, reflectors, taus, scales)


def reduce_in_single(a: Tensor) -> Reduction:
    """Reduce the lower triangles of contiguous fp32 `a`, all in fp32."""
    batch, n, _ = a.shape
    padded = _round_up(n, PADDING)
    diagonal, offdiagonal, taus = a.new_zeros(3, batch, padded)
    reflectors = a.new_zeros(batch, padded, padded)
    scales = a.new_empty(batch)
    source, size = a, n
    magnitudes: Tensor | None = _magnitudes(a)
    while size:
        frame = min(frame for frame in _CLUSTER_OF_FRAME if frame >= size)
        cluster = _CLUSTER_OF_FRAME[frame]
        remaining = max(f for f in _CLUSTER_OF_FRAME if f < frame) if cluster > 1 else 0
        remainder = a.new_empty(batch, remaining, remaining)
        kernel = jit.load(
            _HERE / "exact.cu", "exact", FRAME=frame, CLUSTER=cluster, REMAINING=remaining
        )
        inputs = (source, size, magnitudes, scales, remainder, n, padded)
        results = (reflectors, taus, diagonal, offdiagonal)
        kernel.launch(batch * cluster, 256, *inputs, *results, cluster=cluster)
        source, size, magnitudes = remainder, remaining, None
    return Reduction(diagonal, offdiagonal, reflectors, taus, scales)


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def _magnitudes(a: Tensor) -> Tensor:
    batch, n, _ = a.shape
    magnitudes = a.new_zeros(batch, dtype=torch.int32)
    kernel = jit.load(_HERE / "magnitude.cu", "magnitude")
    kernel.launch((batch, _round_up(n, 32) // 32), 256, a, magnitudes, n)
    return magnitudes


def _share_out(
    packed: Tensor,
    blocks: int,
    squares: Tensor,
    results: tuple[Tensor, ...],
    laps: Tensor | None,
    defines: dict[str, int],
) -> None:
    batch, padded, _ = results[0].shape
    side = max(16, 1 << (_round_up(padded, 64) // 64 - 1).bit_length())
    defines = {"CLUSTER": _cluster_size(batch, side), **{k: v for k, v in defines.items() if k[:2] != "R_"}}
    cluster = defines["CLUSTER"]

    def load(teams: int) -> jit.Kernel:
        settings = {"SIDE": side, "TEAMS": teams, "STOPWATCH": laps is not None, **defines}
        return jit.load(_HERE / "shared_out.cu", "shared_out", **settings)

    teams = 1
    if "TEAMS" in defines:
        teams = defines["TEAMS"]
    elif side >= _LEAST_SIDE_FOR_TEAMS:
        resident = load(1).resident_blocks(384, shared=_SHARED_BYTES, cluster=cluster)
        teams = max(1, resident // (cluster * batch))
    factors = packed.new_empty(batch, teams, 64 * side, 32)
    # For each vector warp: two turns of a letter from each team, of at most five int2 a lane.
    letters = (batch, cluster, 4, 2, teams, 5, 32, 2)
    mailboxes = packed.new_zeros(letters, dtype=torch.int32) if teams > 1 else None
    inputs = (packed, blocks, padded, squares, factors, mailboxes)
    load(teams).launch(
        *(batch * teams * cluster, 384, *inputs, *results, laps),
        shared=_SHARED_BYTES,
        cluster=cluster,
        cooperative=teams > 1,
    )


def _cluster_size(batch: int, side: int) -> int:
    """SMs for a matrix: the most that leave room for the whole batch at once."""
    # Clusters can't span the chip's groups of SMs, which wastes about one SM in ten.
    usable = jit.device_limits().sm_count * 10 // 11
    fitting = [size for size in (4, 8, 16) if size * batch <= usable and size <= side // 2]
    return max([side // 8, *fitting])
