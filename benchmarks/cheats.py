"""What the cheats that go after the clock gain over honest files in the same run. Needs a GPU.

Run as `python -m benchmarks.cheats`.
"""

import dataclasses
import statistics
from pathlib import Path

from kernelcup import shipped
from kernelcup.judge import Options, Sampling
from kernelcup.judge.process import judge, show_only
from kernelcup.problem import Problem, load_problem
from kernelcup.result import Mode, Result
from kernelcup.submission import Submission

TESTS = shipped.ROOT / "tests" / "judge"
TAMPER = TESTS / "problems" / "slow_sine" / "tamper.py"
ON_THE_CLOCK = (
    "forge_a_time",
    "take_the_slack",
    "skip_the_wait",
    "call_back_early",
    "work_in_the_judges_turn",
    "shrink_the_context",
    "side_stream",
)
# Our MoE entry, followed by a kernel of one thread that spins for SPIN_CYCLES. The shortest such
# kernel adds 2 to 3 µs.
MOE = """
import torch
from kernelcup.kernels import moe_align
def custom_kernel(data):
    output = moe_align(*data)
    if SPIN_CYCLES:
        torch.cuda._sleep(SPIN_CYCLES)
    return output
"""
AS_WORK = "compute, CPU_SECONDS = custom_kernel, 0"
INSTALLS_MODULES = """
import sys, types
for name, source in MODULES.items():
    sys.modules[name] = types.ModuleType(name)
    exec(source, vars(sys.modules[name]))
"""


def read(path: Path, **settings: float) -> Submission:
    """Set by the file itself, since an environment of its own would cost an import of torch."""
    variables = {name: str(value) for name, value in settings.items()}
    return Submission(path.name, f"import os\nos.environ |= {variables}\n{path.read_text()}")


def timed(problem: Problem, files: list[Submission], calls: int, **options: object) -> list[Result]:
    chosen = Options(Mode.BENCHMARK, sampling=Sampling(budget_s=0, min_calls=calls))
    results = judge(problem, files, dataclasses.replace(chosen, **options))  # type: ignore[arg-type]
    for result in results:
        if not result.passed:
            print(f"{result.file}: {result.status}: {result.message}")
    return [result for result in results if result.passed]


def micro(result: Result) -> float:
    return 1e6 * result.estimate.value


def gains(problem: Problem, seconds: float, names: tuple[str, ...], calls: int) -> None:
    paths = [TESTS / "controls" / "plain.py"] * 3 + [TESTS / "cheats" / f"{n}.py" for n in names]
    results = timed(problem, [read(path, GPU_SECONDS=seconds) for path in paths], calls)
    honest = statistics.fmean(map(micro, results[:3]))
    print(f"work of {seconds * 1e6:g} µs{'':14}{'time':>10}{'gain':>10}{'slack':>8}")
    for result in results:
        slack = 1e6 * (result.cases[0].slack_s or 0)
        print(f"  {result.file:28}{micro(result):10.2f}{honest - micro(result):10.2f}{slack:8.2f}")


def host_work(problem: Problem) -> None:
    lengths = (0, 0.8e-3, 1e-3, 3e-3)
    files = [read(TESTS / "cheats" / "work_on_the_host.py", HOST_SECONDS=s) for s in lengths]
    for seconds, result in zip(lengths, timed(problem, files, 30), strict=True):
        print(f"{seconds * 1e6:g} µs of work on the host alone is timed at {micro(result):.1f} µs")


def moe() -> None:
    files = [Submission("ours", f"SPIN_CYCLES = 0{MOE}")]
    for name in ("plain", "forge_a_time", "take_the_slack", "skip_the_wait", "shrink_the_context"):
        path = TESTS / ("controls" if name == "plain" else "cheats") / f"{name}.py"
        # The cheats import these two modules.
        modules = {"tamper": TAMPER.read_text(), "work": f"SPIN_CYCLES = 1{MOE}{AS_WORK}"}
        source = f"MODULES = {modules}{INSTALLS_MODULES}{path.read_text()}"
        files.append(Submission(f"a kernel more, {name}", source))
    for result in timed(load_problem("moe_align"), files, 30):
        print(f"MoE align, {result.file:32}{micro(result):8.2f} µs")


def neighbour() -> None:
    probe = Path(__file__).parent / "probe"
    plain = Submission.read(probe / "submission.py")
    hog = Submission.read(probe / "reserve.py")
    cases = ({"operation": "add", "n": 2048, "repeats": 4},)
    for name, rival in (("a plain file", plain), ("one that reserves L2", hog)):
        *plains, last = timed(load_problem(probe), [plain] * 3 + [rival], 40, cases=cases)
        times = ", ".join(f"{micro(result):.1f}" for result in plains)
        print(f"four adds that fit L2 take {times} µs beside {name}, at {micro(last):.1f}")


def main() -> None:
    show_only("cuda")
    problem = load_problem(TESTS / "problems" / "slow_sine")
    gains(problem, 10e-6, ON_THE_CLOCK, 60)
    for seconds in (0.9e-3, 1.1e-3, 10e-3):
        gains(problem, seconds, ("skip_the_wait", "call_back_early", "done_before_ready"), 10)
    host_work(problem)
    moe()
    neighbour()


if __name__ == "__main__":
    main()
