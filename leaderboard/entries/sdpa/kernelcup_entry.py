#!POPCORN leaderboard sdpa
"""Our entry: the kernels of kernelcup.kernels.sdpa, which docs/sdpa.md describes.

`kernelcup tune` on this file writes TUNED. Any other card or shape gets the library's config.
"""

from kernelcup.kernels.attention import Config, DecodeConfig, PrefillConfig, sdpa
from kernelcup.tuning import Space, Table, remembered
from task import input_t, output_t

TUNED: Table = {
    "sm_90 x132": {
        "prefill 4 4096 16 128 4096 16 False False": {"cluster": 2},
        "prefill 2 8192 32 128 8192 8 True False": {"cluster": 1},
        "prefill 16 1024 32 64 1024 32 False False": {"cluster": 2},
        "prefill 8 2048 16 64 2048 16 False True": {"cluster": 2},
        "decode 32 1 32 128 8192 8 False True": {
            "warps": 8,
            "blocks_per_sm": 1,
            "evict_first": False,
            "cluster": 1,
        },
        "decode 1 1 32 128 32768 8 False False": {
            "warps": 4,
            "blocks_per_sm": 2,
            "evict_first": True,
            "cluster": 16,
        },
    },
}

SPACES = {
    PrefillConfig: Space("prefill", TUNED, cluster=[2, 1]),
    DecodeConfig: Space(
        "decode",
        TUNED,
        warps=[4, 8, 2],
        blocks_per_sm=[2, 1, 4, 8, 16],
        evict_first=[True, False],
        cluster=[1, 16],
    ),
}


@remembered
def tuned(default: Config, *key: int) -> Config:
    kind = type(default)
    return kind(**vars(SPACES[kind].choose(*key, **vars(default)))) if kind in SPACES else default


def custom_kernel(data: input_t) -> output_t:
    q, k, v, mask, kv_lengths, causal = data

    def configure(default: Config) -> Config:
        return tuned(default, *q.shape, *k.shape[1:3], causal, kv_lengths is not None)

    return sdpa(q, k, v, mask=mask, kv_lengths=kv_lengths, causal=causal, configure=configure)
