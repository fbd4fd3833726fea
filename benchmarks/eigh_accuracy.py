"""The library's eigh on the hard matrices, in every type and on every route, beside torch.

python -m benchmarks.eigh_accuracy [N[:DTYPE] ...]

Errors are ‖AQ − QL‖/‖A‖ and ‖QᴴQ − I‖/√n in the Frobenius norm, in epsilons. Exits with 1 if one is
above both 20 and twice torch's for that matrix.
"""

import sys

import torch
from torch import Tensor

from kernelcup.kernels import eigh
from kernelcup.kernels.eigensolver import routing
from tests.eigensolver.hard_matrices import HARD, covariances, frobenius_errors, with_phases

ROWS = [f"{n}:float32" for n in (4, 8, 32, 64, 65, 150, 300, 512, 1024)]
ROWS += [f"{n}:float64" for n in (8, 32, 64, 150, 512)]
ROWS += [f"{n}:{dtype}" for dtype in ("complex64", "complex128") for n in (8, 32, 64, 150)]
ALWAYS_ALLOWED = 20


def matrices(n: int, dtype: torch.dtype) -> Tensor:
    hard = torch.stack([make(n) for make in HARD.values()])
    hard = with_phases(hard) if dtype.is_complex else hard.tril() + hard.tril(-1).mT
    return torch.cat([hard.to(dtype), covariances(1, n, dtype)])


def report(a: Tensor) -> bool:
    names = [*HARD, "covariance"]
    ours = torch.stack(frobenius_errors(a, *eigh(a)), 1)
    residual, defect = ours.nan_to_num().amax(0).tolist()
    route = routing.choose(a, "high").name
    print(f"n = {a.shape[-1]}, {a.dtype}, by {route}: at most ({residual:.1f}, {defect:.1f})")
    passed = True
    for i in (~(ours <= ALWAYS_ALLOWED)).any(1).nonzero().flatten().tolist():
        try:
            torchs = torch.stack(frobenius_errors(a[i], *torch.linalg.eigh(a[i])))
        except torch.linalg.LinAlgError:
            print(f"  {names[i]}: ours {ours[i].round().tolist()}, and torch does not converge")
            continue
        if not (ours[i] <= (2 * torchs).clamp_min(ALWAYS_ALLOWED)).all():
            both = (ours[i].round().tolist(), torchs.round().tolist())
            print("  {}: ours {}, torch's {}".format(names[i], *both))
            passed = False
    return passed


def parse(row: str) -> tuple[int, torch.dtype]:
    n, _, dtype = row.partition(":")
    return int(n), getattr(torch, dtype or "float32")


if __name__ == "__main__":
    sys.exit(not all([report(matrices(*parse(row)).cuda()) for row in sys.argv[1:] or ROWS]))
