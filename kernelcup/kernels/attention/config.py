"""The parameters that decide speed and never the result. The defaults were tuned on an H100."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PrefillConfig:
    cluster: int = 2  # blocks that multicast their loads of K and V: 1 or 2


@dataclass(frozen=True)
class DecodeConfig:
    warps: int
    blocks_per_sm: int  # split the keys until there are about this many
    evict_first: bool = True  # the L2 policy for K and V
    cluster: int = 1  # the most splits that are combined within a cluster: up to 16


@dataclass(frozen=True)
class FlashConfig:
    rows: int  # at most; a tile shrinks to fit fewer
    keys: int
    warps: int
    stages: int


Config = PrefillConfig | DecodeConfig | FlashConfig
