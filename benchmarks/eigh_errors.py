"""The errors of syevd in both precisions, and which matrices fp16 has to measure or solve again.

python -m benchmarks.eigh_errors [N ...]

Covers every family of the problem and the tests' hard matrices. Exits with 1 if either precision
misses its promise.
"""

import sys

import torch

from kernelcup import shipped
from kernelcup.kernels.eigensolver import syevd
from kernelcup.problem import load_problem
from reference import check_implementation, generate_input
from tests.eigensolver.hard_matrices import AGAINST_FP16, HARD, errors, hard_batch


def report(n: int) -> bool:
    tests = load_problem(shipped.DEFAULT_PROBLEM).gpu.tests
    families = sorted({str(case.get("case", "dense")) for case in tests})
    made = [generate_input(batch=1, n=n, cond=2, seed=n, case=family) for family in families]
    against = torch.stack([make(n) for make in AGAINST_FP16.values()]).float()
    a = torch.cat([*made, hard_batch(n).cuda(), against.cuda()])
    names = [*families, *HARD, *AGAINST_FP16]

    values, vectors, measured, failed = syevd.in_fp16(a)
    residuals = errors(a, values, vectors)[0].tolist()
    unmeasured = max(units for i, units in enumerate(residuals) if i not in measured)
    redone = ", ".join(names[i] for i in failed) or "none"
    passed, message, _ = check_implementation(a, syevd.solve(a, "fast")[::-1])
    print(f"n = {n}, {len(a)} matrices: {message or 'all pass'}")
    print(f"  measured {len(measured)}, and the rest are under {unmeasured:.0f} units")
    print(f"  solved again: {redone}")
    if syevd.supports(a):
        residual, defect = (e.max().item() for e in errors(a, *syevd.solve(a, "high")))
        print(f'  "high": residual {residual:.2f}, orthogonality {defect:.2f}')
        passed &= max(residual, defect) <= 5
    return passed


if __name__ == "__main__":
    sizes = [int(word) for word in sys.argv[1:]] or [257, 353, 512, 767, 1024]
    sys.exit(not all([report(n) for n in sizes]))
