"""The arithmetic that each phase of syevd.py works in."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True, eq=False, repr=False)
class PhasePrecision:
    name: str
    storage: torch.dtype  # of the matrix in sytrd, and of the reflectors and eigenvectors after it
    secular: torch.dtype  # of the eigenvalues in stedc
    deflation: float  # stedc deflates a pole if ρ·|z| is under this share of the norm
    normalizes: bool = False  # whether ormtr ends by scaling the vectors to length 1
    rough: bool = False  # whether stedc leaves part of the orthogonality to a Newton–Schulz step

    def __repr__(self) -> str:
        return self.name


# What "fast" tries first, what it falls back on, and "high".
FP16 = PhasePrecision("fp16", torch.float16, torch.float32, 2.0**-15, rough=True)
FP32 = PhasePrecision("fp32", torch.float32, torch.float32, 2.0**-20)
FP32_FP64 = PhasePrecision("fp32 with fp64 roots", torch.float32, torch.float64, 2.0**-28, True)
