"""Each phase of the eigensolver beside the least time that memory or the tensor cores allow it.

python -m benchmarks.eigh_phases [BATCHxN ...] [--precision high] [--cycles]
"""

import argparse
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from kernelcup.kernels.eigensolver import ormtr, sb2st, stedc, two_stage
from kernelcup.kernels.eigensolver.ormtr import product
from kernelcup.kernels.eigensolver.precision import FP16, FP32, FP32_FP64, PhasePrecision
from kernelcup.kernels.eigensolver.sytrd import f16, f32
from kernelcup.kernels.eigensolver.two_stage import sy2sb
from reference import generate_input

# Smaller orders have solvers of their own, without these phases.
RANKED = ["40x352", "640x512", "60x1024", "8x2048", "1x4096"]

# Reports a call under a name, given its least bytes for each element and its flops over n³.
Phase = Callable[[str, Callable[[], Any], float, float], Any]


def kernel_times(call: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """What a warm call returns, and the seconds that it spends in each kernel."""
    call()
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as trace:
        result = call()
        torch.cuda.synchronize()
    times = {e.key: e.device_time_total / 1e6 for e in trace.key_averages() if e.device_time_total}
    return result, times


def ceilings() -> tuple[float, float]:
    """Bytes a second of a large copy, and flops a second of a large fp16 product."""
    x = torch.randn(8192, 8192, device="cuda", dtype=torch.float16)
    big = x.repeat(4, 1)
    copy, product = (sum(kernel_times(call)[1].values()) for call in (big.clone, lambda: x @ x))
    return 2 * big.nbytes / copy, 2 * len(x) ** 3 / product


def one_stage(a: Tensor, phases: PhasePrecision, phase: Phase) -> None:
    n, width, reduce = a.shape[-1], phases.storage.itemsize, (f16 if phases is FP16 else f32).reduce
    reflectors, taus, d, e, _ = phase("sytrd", lambda: reduce(a), 2 + width / 2, 4 / 3)
    _, z = phase("stedc", lambda: stedc.solve(d[:, :n], e[:, :n], phases), width, 4 / 3)
    phase(
        "ormtr",
        lambda: ormtr.apply(reflectors, ormtr.larft(reflectors, taus), z),
        1.5 * width + 4,
        5 if phases is FP16 else 2,  # Newton–Schulz adds a symmetric product and a full one
    )


def two_stages(a: Tensor, phases: PhasePrecision, phase: Phase) -> None:
    """Each phase alone. In a solve, orgtr and the chase's vectors run beside sb2st and stedc."""
    band, reflectors, taus, _ = phase("sy2sb", lambda: sy2sb.reduce(a), 4, 4 / 3)
    n, q, chases = a.shape[-1], torch.empty_like(reflectors), []

    def chase() -> sb2st.Reduction:
        chases.append(sb2st.Reduction(band))  # Each can be applied only once.
        chases[-1].run()
        return chases[-1]

    second = phase("sb2st", chase, 2, 0)
    d, e = second.diagonal[:, :n], second.offdiagonal[:, :n]
    _, z = phase("stedc", lambda: stedc.solve(d, e, phases), 4, 4 / 3)
    copies, rows = [reflectors.clone(), reflectors], ormtr.padded_rows(z, q.shape[-1])
    phase("orgtr", lambda: ormtr.orgtr(copies.pop(), taus, q, second.idle_sms), 6, 4 / 3)
    phase("sb2st's vectors", lambda: chases.pop().apply(q), 10, 2)
    copies = [q.clone(), q]
    phase("split", lambda: product.split(copies.pop()), 8, 0)
    phase("product", lambda: product.multiply(rows, q, reflectors), 12, 2)


def report(batch: int, n: int, precision: str, bandwidth: float, rate: float) -> None:
    a = generate_input(batch=batch, n=n, cond=1, seed=1)

    def phase(name: str, call: Callable[[], Any], bytes_an_element: float, cubes: float) -> Any:
        result, times = kernel_times(call)
        memory, tensor = a.numel() * bytes_an_element / bandwidth, a.numel() * n * cubes / rate
        bound = f"{max(memory, tensor) * 1e6:7.0f} {'memory' if memory > tensor else 'tensor'}"
        kernels = ", ".join(f"{k[:16]} {t * 1e6:.0f}" for k, t in times.items() if t > 2e-6)
        print(f"{len(a):>4}x{n:<5} {name:15} {sum(times.values()) * 1e6:7.0f} {bound}  {kernels}")
        return result

    is_fast = precision == "fast"
    if two_stage.beats_fp16(a) if is_fast else two_stage.beats_fp32(a):
        a = a[: sy2sb.largest_batch(n)]  # A larger batch goes in parts.
        two_stages(a, FP32 if is_fast else FP32_FP64, phase)
    else:
        one_stage(a, FP16 if is_fast else FP32_FP64, phase)


def report_cycles(batch: int, n: int) -> None:
    """Cycles between the `cycles.mark` calls of the fp16 reduction's first CTA."""
    counters = torch.zeros(2, 32, 16, 12, dtype=torch.int32, device="cuda")
    f16.reduce(generate_input(batch=batch, n=n, cond=1, seed=1), counters)
    for kernel, table in zip(("cluster_f16", "block_f16"), counters.sum(1), strict=True):
        for warp, cycles in enumerate(table.tolist()):
            if any(cycles):
                print(f"{kernel:>12} warp {warp:2}", *(f"{count:9}" for count in cycles[:8]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=RANKED)
    parser.add_argument("--precision", choices=["fast", "high"], default="fast")
    parser.add_argument("--cycles", action="store_true", help=report_cycles.__doc__)
    options = parser.parse_args()
    bandwidth, rate = ceilings()
    print(f"{torch.cuda.get_device_name()}: {bandwidth / 1e12:.2f} TB/s, {rate / 1e12:.0f} TFLOP/s")
    print(f"{'shape':^10} {'phase':15} {'µs':>7} {'bound':>7}")
    for shape in options.shapes:
        batch, n = map(int, shape.split("x"))
        report(batch, n, options.precision, bandwidth, rate)
        if options.cycles:
            report_cycles(batch, n)


if __name__ == "__main__":
    main()
