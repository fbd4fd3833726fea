#!POPCORN leaderboard mxfp8_gemm
"""Our entry: the kernels of kernelcup.kernels.mm_mxfp8, which docs/mxfp8.md describes.

`kernelcup tune` on this file writes TUNED. Any other card or shape gets the library's config.
"""

from kernelcup.kernels.mxfp8 import StreamConfig, WidenConfig, mm_mxfp8
from kernelcup.tuning import Space, Table, remembered
from task import input_t, output_t

Config = StreamConfig | WidenConfig

TUNED: Table = {
    "sm_90 x132": {
        "stream 4 6144 4096": {"groups": 3, "warps": 8, "blocks_per_sm": 2},
        "stream 16 7168 7168": {"groups": 7, "warps": 16, "blocks_per_sm": 1},
        "widen 128 7168 7168": {"tile_m": 128, "multicast": 1, "split_k": 2, "group_m": 4},
        "widen 1024 4096 4096": {"tile_m": 256, "multicast": 2, "split_k": 1, "group_m": 4},
        "widen 4096 4096 4096": {"tile_m": 256, "multicast": 2, "split_k": 1, "group_m": 4},
        "widen 8192 8192 8192": {"tile_m": 256, "multicast": 2, "split_k": 1, "group_m": 4},
    },
}

SPACES = {
    StreamConfig: Space(
        "stream",
        TUNED,
        groups=range(1, 8),
        warps=[16, 8, 4],
        blocks_per_sm=[1, 2, 4],
        where=lambda warps, blocks_per_sm: warps * blocks_per_sm <= 32,
    ),
    WidenConfig: Space(
        "widen",
        TUNED,
        tile_m=[64, 128, 256],
        multicast=[1, 2],
        split_k=range(1, 9),
        group_m=[2, 4, 8],
        where=lambda tile_m, multicast, split_k: WidenConfig(tile_m, multicast, split_k).fits(),
    ),
}


@remembered
def tuned(default: Config, *shape: int) -> Config:
    kind = type(default)
    return kind(**vars(SPACES[kind].choose(*shape, **vars(default))))


def custom_kernel(data: input_t) -> output_t:
    (m, k), n = data[0].shape, data[1].shape[1]
    return mm_mxfp8(*data, configure=lambda default: tuned(default, m, n, k))
