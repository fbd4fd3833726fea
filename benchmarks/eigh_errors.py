"""How near syevd in fp16 comes to the error bound by which it skips measuring a residual.

python -m benchmarks.eigh_errors [N ...]

Covers every family of the problem and the tests' hard matrices. Exits with 1 if any residual passes
two thirds of the bound, or if either precision misses its promise.
"""

import sys

import torch

from kernelcup import shipped
from kernelcup.kernels.eigensolver import syevd
from kernelcup.problem import load_problem
from reference import check_implementation, generate_input
from tests.eigensolver.hard_matrices import HARD, errors, hard_batch


def report(n: int) -> bool:
    tests = load_problem(shipped.DEFAULT_PROBLEM).gpu.tests
    families = sorted({str(case.get("case", "dense")) for case in tests})
    made = [generate_input(batch=1, n=n, cond=2, seed=n, case=family) for family in families]
    a, names = torch.cat([*made, hard_batch(n).cuda()]), [*families, *HARD]

    values, vectors, measured = syevd.in_fp16(a)
    unit = n * 2.0**-23
    residuals = errors(a, values, vectors)[0] * unit * torch.linalg.matrix_norm(a.double(), 1)
    largest, mean = values.double().abs().amax(1), values.double().square().mean(1)
    bounds = n**0.5 * (syevd.BY_LARGEST * largest + syevd.BY_MEAN * mean / largest)
    shares = (residuals / bounds).nan_to_num()
    worst = ", ".join(f"{names[i]} {shares[i]:.2f}" for i in shares.topk(3).indices)
    assert measured is not None  # Sparse matrices are always doubtful.
    redone = [names[i] for i in (measured > syevd.MEASURED_UNITS * unit).nonzero().flatten()]
    passed, message, _ = check_implementation(a, syevd.solve(a, "fast")[::-1])
    print(f"n = {n}, {len(a)} matrices: {message or 'all pass'}; share of the bound: {worst}")
    print(f"  measured {measured.count_nonzero()}, solved again: {', '.join(redone) or 'none'}")
    if syevd.supports(a):
        residual, defect = (e.max().item() for e in errors(a, *syevd.solve(a, "high")))
        print(f'  "high": residual {residual:.2f}, orthogonality {defect:.2f}')
        passed &= max(residual, defect) <= 5
    return passed and bool(shares.max() <= 2 / 3)


if __name__ == "__main__":
    sizes = [int(word) for word in sys.argv[1:]] or [257, 353, 512, 767, 1024]
    sys.exit(not all([report(n) for n in sizes]))
