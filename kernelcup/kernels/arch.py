"""What each NVIDIA architecture can do. Launchers ask this, and never compare version numbers."""

import functools
import os
from dataclasses import dataclass, replace
from typing import NamedTuple

KB = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Arch:
    name: str
    shared_per_block: int  # bytes, static and dynamic together
    max_cluster: int = 1  # blocks in the largest thread-block cluster
    mma: bool = False  # mma.sync m16n8k16 in fp16 and bf16, ldmatrix, cp.async, redux.sync
    tma: bool = False  # bulk and tensor copies that complete on an mbarrier
    pdl: bool = False  # programmatic dependent launch
    setmaxnreg: bool = False  # moving registers between a block's warpgroups
    wgmma: bool = False
    fast_fp64: bool = False  # at half of fp32's rate, where the other cards have a 64th
    block_scaled_mma: bool = False  # MXFP8 on the tensor cores
    host: "Arch | None" = None  # the card that stands in for this one, under KERNELCUP_TARGET

    @property
    def number(self) -> int:
        return int(self.name.removeprefix("sm_"))

    @property
    def target(self) -> str:
        """What to compile for. Only an `a` target has setmaxnreg and wgmma."""
        if not self.host:
            return f"{self.name}a" if self.setmaxnreg else self.name
        if self.setmaxnreg:  # PTX for an `a` target runs on that card alone.
            return f"compute_{self.host.number}a"
        return f"compute_{min(self.number, self.host.number)}"

    @property
    def macros(self) -> dict[str, int]:
        """What every kernel is compiled with: see arch.cuh."""
        return {
            "SHARED_PER_BLOCK": self.shared_per_block,
            "HAS_TMA": self.tma,
            "HAS_SETMAXNREG": self.setmaxnreg,
            "HAS_WGMMA": self.wgmma,
        }

    def blocks_per_sm(self, shared: int) -> int:
        """The most that its shared memory holds. The driver keeps 1 KB for each block."""
        return (self.shared_per_block + KB) // (shared + KB)

    def __repr__(self) -> str:
        return self.name


SM75 = Arch("sm_75", 64 * KB)
SM80 = Arch("sm_80", 163 * KB, mma=True, fast_fp64=True)
SM86 = Arch("sm_86", 99 * KB, mma=True)
SM89 = Arch("sm_89", 99 * KB, mma=True)
SM90 = Arch(
    "sm_90", 227 * KB, 16, mma=True, tma=True, pdl=True, setmaxnreg=True, wgmma=True, fast_fp64=True
)
SM100 = replace(SM90, name="sm_100", wgmma=False, block_scaled_mma=True)
SM120 = replace(SM100, name="sm_120", shared_per_block=99 * KB, max_cluster=8, fast_fp64=False)

ARCHS = {arch.name: arch for arch in (SM75, SM80, SM86, SM89, SM90, SM100, SM120)}
TARGETS = ("sm_80", "sm_86", "sm_89", "sm_100", "sm_120")


@functools.cache
def for_capability(major: int, minor: int) -> Arch:
    """A card that has no record gets the next older one's instructions, as sm_103 gets sm_100's."""
    number = 10 * major + minor
    older = [arch for arch in ARCHS.values() if arch.number <= number] or [SM75]
    name = f"sm_{number}"
    return ARCHS.get(name) or replace(older[-1], name=name, fast_fp64=False)


@functools.cache
def for_card(major: int, minor: int) -> Arch:
    """The card's record, or that of KERNELCUP_TARGET if the card is to stand in for another."""
    return hold(for_capability(major, minor), os.environ.get("KERNELCUP_TARGET", ""))


def hold(card: Arch, target: str) -> Arch:
    name = target.strip().lower()
    if name in ("", card.name):
        return card
    if name not in TARGETS:
        raise ValueError(f"KERNELCUP_TARGET must be one of {', '.join(TARGETS)}, not {target!r}")
    wanted = ARCHS[name]
    for limit in ("shared_per_block", "max_cluster", "mma", "tma"):
        if getattr(wanted, limit) > getattr(card, limit):
            raise ValueError(
                f"this {card} card cannot stand in for KERNELCUP_TARGET={name}, whose {limit} is "
                f"{getattr(wanted, limit)} against {getattr(card, limit)}"
            )
    return replace(wanted, host=card)


class Gpu(NamedTuple):
    """What a stream can use: a whole card, or the part of one that its green context holds."""

    arch: Arch
    sm_count: int
    max_cluster: int  # the largest cluster that fits when each block fills an SM; 1 for none

    def __repr__(self) -> str:
        return f"{self.arch} with {self.sm_count} SMs and clusters of up to {self.max_cluster}"
