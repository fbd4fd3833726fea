"""Our eigh entry beside the cuSOLVER entry, over a grid of orders and batch sizes.

    python -m benchmarks.eigh_grid measure grid.json [--orders N ...] [--batches B ...] [--case F]
                                                     [--high]
    python -m benchmarks.eigh_grid plot grid.json grid.svg

Each answer is put through the problem's gates. Times are medians of CUDA events, with a cold L2.
`measure` exits with 1 if a cell is wrong, or slower than cuSOLVER by over 10% and over 5 µs.
"""

import argparse
import json
import math
import runpy
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from kernelcup.kernels import eigh
from reference import check_implementation, generate_input

ROOT = Path(__file__).resolve().parents[1]

# Both sides of each size at which a route or a kernel changes, and odd sizes between.
ORDERS = [1, 2, 4, 5, 16, 17, 32, 33, 64, 65, 112, 113, 127, 128, 176, 192, 193, 255, 256, 257]
ORDERS += [352, 353, 512, 513, 777, 1024, 1025, 2048, 2049, 3001, 4096]
BATCHES = [1, 10, 100, 1000, 10000]
INPUTS_IN_MEMORY = 7  # the input, and six more of scratch
SECONDS_PER_TIMING = 0.01
FLUSH_BYTES = 256 << 20
SELF_WARMING_BYTES = 1 << 30  # cuSOLVER takes so long for these that its first call will do

Cell = dict[str, Any]
Entry = Callable[[torch.Tensor], Any]


def median_seconds(entry: Entry, a: torch.Tensor, flush: torch.Tensor) -> float:
    times: list[float] = []
    while sum(times) < SECONDS_PER_TIMING and len(times) < 15:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        flush.zero_()
        start.record()
        entry(a)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return statistics.median(times)


def measure_cell(ours: Entry, baseline: Entry, batch: int, n: int, case: str) -> Cell:
    a = generate_input(batch, n, cond=1, seed=batch + n, case=case)
    flush = a.new_empty(FLUSH_BYTES, dtype=torch.uint8)
    right, message, _ = check_implementation(a, ours(a))
    ours(a)  # The first call at a small shape only recorded its launches.
    if a.nbytes < SELF_WARMING_BYTES:
        baseline(a)
    ours_s, baseline_s = (median_seconds(entry, a, flush) for entry in (ours, baseline))
    cell = {"batch": batch, "n": n, "ours_s": ours_s, "baseline_s": baseline_s}
    return cell | {"right": right, "message": message}


def fault(cell: Cell) -> str:
    if not cell["right"]:
        return f"WRONG: {cell['message']}"
    return (
        "SLOWER"
        if cell["ours_s"] > max(1.1 * cell["baseline_s"], cell["baseline_s"] + 5e-6)
        else ""
    )


def high_precision(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    values, vectors = eigh(a, precision="high")
    return vectors, values


def measure(output: Path, orders: list[int], batches: list[int], case: str, high: bool) -> int:
    ours, baseline = (
        runpy.run_path(str(ROOT / path))["custom_kernel"]
        for path in ("submission.py", "leaderboard/entries/eigh/cusolver.py")
    )
    if high:
        ours = high_precision
    cells: list[Cell] = []
    most_elements = torch.cuda.mem_get_info()[1] // (4 * INPUTS_IN_MEMORY)
    grid = {"card": torch.cuda.get_device_name(), "torch": torch.__version__, "case": case}
    for n in orders:
        for batch in (batch for batch in batches if batch * n * n <= most_elements):
            cells.append(cell := measure_cell(ours, baseline, batch, n, case))
            print(
                f"{batch:6}×{n:<5} {cell['ours_s'] * 1e3:9.3f} ms  "
                f"{cell['baseline_s'] / cell['ours_s']:6.2f}×  {fault(cell)}"
            )
            output.write_text(json.dumps(grid | {"cells": cells}, indent=1) + "\n")
    return int(any(map(fault, cells)))


def plot(source: Path, output: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.colors import TwoSlopeNorm
    from matplotlib.figure import Figure

    grid = json.loads(source.read_text())
    cells = {(cell["batch"], cell["n"]): cell for cell in grid["cells"]}
    batches, orders = (sorted({key[axis] for key in cells}) for axis in (0, 1))
    figure = Figure(figsize=(2 + 0.42 * len(orders), 1.3 + 0.4 * len(batches)), layout="tight")
    axes = figure.subplots()
    shades = [[math.nan] * len(orders) for _ in batches]
    for (batch, n), cell in cells.items():
        row, column = batches.index(batch), orders.index(n)
        ratio = cell["baseline_s"] / cell["ours_s"]
        shades[row][column] = math.log2(ratio)
        label = f"{ratio:.{0 if ratio >= 9.95 else 1}f}" if cell["right"] else "wrong"
        colour = "white" if ratio > 8 else "black"
        axes.text(column, row, label, ha="center", va="center", fontsize=8, color=colour)
    axes.pcolormesh(
        range(len(orders)), range(len(batches)), shades, cmap="RdBu", norm=TwoSlopeNorm(0, -1, 5)
    )
    axes.set_xticks(range(len(orders)), orders, fontsize=8)
    axes.set_yticks(range(len(batches)), batches, fontsize=8)
    title = f"eigh: times faster than cuSOLVER ({grid['case']}, {grid['card']})"
    axes.set(xlabel="n", ylabel="batch", title=title)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "eigh"}):
        figure.savefig(output, metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    measuring, plotting = commands.add_parser("measure"), commands.add_parser("plot")
    measuring.add_argument("output", type=Path)
    measuring.add_argument("--orders", type=int, nargs="+", default=ORDERS)
    measuring.add_argument("--batches", type=int, nargs="+", default=BATCHES)
    measuring.add_argument("--case", default="dense")
    measuring.add_argument("--high", action="store_true", help="the function, not the entry")
    plotting.add_argument("source", type=Path)
    plotting.add_argument("output", type=Path)
    options = parser.parse_args()
    if options.command == "plot":
        plot(options.source, options.output)
        return 0
    if not torch.cuda.is_available():
        parser.error("measuring needs a CUDA device")
    return measure(options.output, options.orders, options.batches, options.case, options.high)


if __name__ == "__main__":
    sys.exit(main())
