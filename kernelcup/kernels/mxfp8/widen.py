"""The `widen` back end, on Hopper's bf16 tensor cores: dequantize_a.cu, then sm90_bf16_gemm.cu."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from kernelcup.kernels import jit
from kernelcup.kernels.arch import SM90
from kernelcup.kernels.mxfp8.descriptor import (
    Call,
    GemmDesc,
    Launcher,
    allocator,
    output_allocator,
    output_defines,
)
from kernelcup.kernels.mxfp8.format import ceil_div
from kernelcup.kernels.tensor_map import describe_matrix

# Takes the call, scratch, the output, and None or requantize.cu's flags. With those, the kernels
# run only if one of them is set.
Launch = Callable[[Call, torch.Tensor, torch.Tensor, torch.Tensor | None], None]

_DEQUANTIZE = Path(__file__).with_name("dequantize_a.cu")
_GEMM = _DEQUANTIZE.with_name("sm90_bf16_gemm.cu")
_TILE_N, _THREADS, _RESULT_BOX_ROWS = 128, 384, 32
_BARRIERS_AND_ALIGNMENT = 1536
# With this many tiles across, the spare warps dequantise A as fast as the products use it.
_COLUMNS_THAT_HIDE_DEQUANTISING = 28
_STAGES = {64: (6, 6), 128: (6, 4), 256: (4, 2)}  # of A and of B, by a tile's rows
_MAX_CLUSTER = 8


@dataclass(frozen=True)
class WidenConfig:
    tile_m: int  # 64, 128 or 256
    multicast: int = 1  # blocks of a cluster that share their loads of A: 1 or 2
    split_k: int = 1  # groups of such blocks in a cluster, which divide K
    group_m: int = 4  # tiles down a column before the next column, for L2's sake

    @property
    def cluster(self) -> int:
        return self.multicast * self.split_k

    @property
    def shared(self) -> int:
        a_stages, b_stages = _STAGES[self.tile_m]
        stages = a_stages * 128 * self.tile_m + b_stages * (128 + 4) * _TILE_N
        strips = (self.split_k - 1) * ceil_div(self.tile_m // 16, self.split_k)
        results = strips * 16 * _TILE_N * 4 or 2 * self.tile_m * _TILE_N
        return stages + results + _BARRIERS_AND_ALIGNMENT

    def fits(self, max_cluster: int = _MAX_CLUSTER) -> bool:
        """Whether Hopper, the only architecture with wgmma, can launch it."""
        largest = min(max_cluster, _MAX_CLUSTER)
        return self.shared <= SM90.shared_per_block and self.cluster <= largest


_TILES = tuple(map(WidenConfig, _STAGES))


def _k_block_count(desc: GemmDesc, config: WidenConfig) -> int:
    return ceil_div(desc.m, config.tile_m) * ceil_div(desc.k, 128)


def _tile_count(desc: GemmDesc, config: WidenConfig) -> int:
    return ceil_div(desc.m, config.tile_m) * ceil_div(desc.n, config.multicast * _TILE_N)


def scratch_bytes(desc: GemmDesc, config: WidenConfig) -> int:
    """A's k-blocks and their counters."""
    return _k_block_count(desc, config) * (256 * config.tile_m + 4) + 4


def _is_modest(desc: GemmDesc, config: WidenConfig) -> bool:
    m, n, k = desc[:3]
    return scratch_bytes(desc, config) <= 2 * ((m + n) * k + 2 * m * n)


def scratch_is_modest(desc: GemmDesc) -> bool:
    """At most twice the operands and the output. Only the padding of tiny products is more."""
    return _is_modest(desc, _TILES[0])


def _cycles(desc: GemmDesc, config: WidenConfig) -> int:
    """A rough time, to compare tiles and splits by."""
    assert desc.gpu
    # Larger clusters leave out some SMs in each GPC.
    sms = desc.gpu.sm_count - (3 * config.split_k if config.split_k > 2 else 0)
    waves = ceil_div(_tile_count(desc, config), max(1, sms // config.split_k))
    step, rest = 8 * config.tile_m + 200, 2000 if config.split_k == 1 else 6000
    return waves * (ceil_div(desc.k, 128 * config.split_k) * step + rest)


def choose_config(desc: GemmDesc) -> WidenConfig:
    assert desc.gpu
    tiles = [tile for tile in _TILES if _is_modest(desc, tile)] or [_TILES[0]]
    splits = range(1, min(8, ceil_div(desc.k, 128)) + 1)
    configs = [replace(tile, split_k=split_k) for tile in tiles for split_k in splits]
    fitting = [config for config in configs if config.fits(desc.gpu.max_cluster)]
    config = min(fitting, key=lambda config: _cycles(desc, config))
    sms, columns = desc.gpu.sm_count, ceil_div(desc.n, _TILE_N)
    if config.split_k > 1 or desc.gpu.max_cluster == 1:
        return config
    # Multicast saves power, but pads the tiles across to an even number.
    multicast = 2 if columns % 2 == 0 or columns > sms // 2 else 1
    return replace(config, multicast=multicast, group_m=4 if 4 * columns > sms - 8 else 8)


def _early_k_blocks(desc: GemmDesc, config: WidenConfig) -> int:
    """How many k-blocks dequantize_a.cu takes: a start, and what the products could not hide."""
    k_blocks, columns = _k_block_count(desc, config), ceil_div(desc.n, _TILE_N)
    if config.split_k > 1 or columns < _COLUMNS_THAT_HIDE_DEQUANTISING // 2:
        return k_blocks
    hidden = k_blocks * columns // _COLUMNS_THAT_HIDE_DEQUANTISING
    return min(k_blocks, max(8192 // config.tile_m, k_blocks - hidden))


def prepare_launch(desc: GemmDesc, config: WidenConfig) -> Launch:
    assert desc.gpu
    m, n, k = desc[:3]
    if not config.fits(desc.gpu.max_cluster) or config.split_k > ceil_div(k, 128):
        raise ValueError(f"{config} does not fit the card, or splits K = {k} too finely")
    k_blocks, early = _k_block_count(desc, config), _early_k_blocks(desc, config)
    layout = {"TILE_M": config.tile_m, "GROUP_M": config.group_m, "WHOLE_STEPS": k % 128 == 0}
    dequantize = jit.load(_DEQUANTIZE, "dequantize_a", **layout)
    dequantize_grid = min(4 * desc.gpu.sm_count, early * config.tile_m // 64)
    a_stages, b_stages = _STAGES[config.tile_m]
    gemm = jit.load(
        _GEMM,
        "bf16_gemm",
        A_STAGES=a_stages,
        B_STAGES=b_stages,
        MULTICAST=config.multicast,
        SPLIT_K=config.split_k,
        DEQUANTIZE_A=early < k_blocks,
        SHARED_BYTES=config.shared,
        **layout,
        **output_defines(desc),
    )

    cluster, shared = config.cluster, config.shared
    clusters, dequant_blocks = _tile_count(desc, config), 0
    if config.split_k == 1:
        resident = gemm.resident_blocks(_THREADS, shared=shared, cluster=cluster) // cluster
        clusters = ceil_div(clusters, ceil_div(clusters, resident))  # no more waves than all need
        dequant_blocks = (resident - clusters) * cluster if early < k_blocks else 0
    grid = clusters * cluster + dequant_blocks
    bulk_output = n % 8 == 0 and config.split_k == 1

    def launch(
        call: Call, scratch: torch.Tensor, out: torch.Tensor, lossy: torch.Tensor | None
    ) -> None:
        a, b, a_scale, b_scale = call[:4]
        gate = lossy, 0 if lossy is None else lossy.numel()
        b_map = describe_matrix(b.data_ptr(), n, k // 2, _TILE_N)
        out_map = describe_matrix(out.data_ptr(), m, n, _RESULT_BOX_ROWS) if bulk_output else b_map
        dequantize.launch(
            dequantize_grid, 256, a, a_scale, scratch, m, k, early, *gate, pdl=gate[1] > 0
        )
        tensors = b_map, out_map, a, a_scale, b_scale, scratch, out
        arguments = *tensors, m, n, k, early, dequant_blocks
        gemm.launch(grid, _THREADS, *arguments, *gate, shared=shared, cluster=cluster, pdl=True)

    return launch


def prepare(desc: GemmDesc, config: WidenConfig) -> Launcher:
    launch, new_output = prepare_launch(desc, config), output_allocator(desc)
    new_scratch = allocator(desc, torch.uint8, scratch_bytes(desc, config))

    def multiply(call: Call) -> torch.Tensor:
        launch(call, new_scratch(), out := new_output(), None)
        return out

    return multiply
