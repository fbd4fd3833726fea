"""`kernelcup eval`: check and time a file."""

import functools
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from kernelcup import shipped
from kernelcup.cli import arguments as flags
from kernelcup.cli.report import print_report
from kernelcup.cli.terminal import live_progress, print_json
from kernelcup.cli.watch import watch
from kernelcup.errors import UsageError
from kernelcup.judge import Limits, Options, Sampling, Sandbox, evaluate
from kernelcup.problem import Problem
from kernelcup.result import Mode, Result, Status
from kernelcup.spec import parse_spec
from kernelcup.submission import Submission


def command(
    file: Annotated[
        Path | None, typer.Argument(help="Default: ./submission.py, else our own entry.")
    ] = None,
    problem_name: flags.ProblemFlag = None,
    mode: Annotated[
        Mode,
        typer.Option(
            "--mode",  # Unless it is named, typer 0.27 takes the flag's case from the metavar.
            case_sensitive=False,
            metavar="MODE",
            show_default=False,
            help="test, benchmark, sweep or leaderboard. Default: test, then benchmark.",
        ),
    ] = Mode.DEFAULT,
    case: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPEC",
            help="Run this case, as 'batch: 3; n: 48', in place of the problem's own.",
        ),
    ] = None,
    vs: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Time this file too, call for call. Also takes a shipped entry's name.",
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Repeat a run's inputs.")] = None,
    device: flags.DeviceFlag = "auto",
    sandbox: Annotated[
        bool, typer.Option("--sandbox", help="Isolate the submission, as `submit` does.")
    ] = False,
    watching: Annotated[
        bool, typer.Option("--watch", help="Run again whenever a file of the run is saved.")
    ] = False,
    as_json: flags.JsonFlag = False,
    budget: flags.BudgetFlag = Sampling.budget_s,
    precision: flags.PrecisionFlag = Sampling.precision,
    min_calls: flags.MinCallsFlag = Sampling.min_calls,
    max_calls: flags.MaxCallsFlag = Sampling.max_calls,
    timeout: flags.TimeoutFlag = Limits.timeout_s,
    max_memory: flags.MemoryFlag = Limits.memory_mb,
    max_processes: flags.ProcessesFlag = Limits.processes,
    max_file: flags.FileSizeFlag = Limits.file_mb,
    max_log: flags.LogSizeFlag = Limits.log_mb,
    max_output: flags.OutputSizeFlag = Limits.output_mb,
) -> None:
    """Check a submission and time it."""
    options = Options(
        mode=mode,
        cases=tuple(map(parse_spec, case or ())),
        seed=seed,
        device=device,
        sandbox=Sandbox.ON if sandbox else Sandbox.OFF,
        sampling=Sampling(budget, precision, min(min_calls, max_calls), max_calls),
        limits=Limits(timeout, max_memory, max_processes, max_file, max_log, max_output),
    )
    run = functools.partial(run_once, file, problem_name, vs or [], options, as_json)
    if watching:
        watch(run, file, problem_name, vs or [])
    if not run().passed:
        raise typer.Exit(1)


def run_once(
    file: Path | None, problem_name: str | None, vs: list[Path], options: Options, as_json: bool
) -> Result:
    problem, submission = flags.choose(file, problem_name)
    others = [_read_rival(problem, path) for path in vs]
    with live_progress() as progress:
        result, *rivals = evaluate(problem, [submission, *others], options, progress)
    if as_json:
        print_json(result.to_json() | ({"vs": [r.to_json() for r in rivals]} if rivals else {}))
    else:
        print_report(result, rivals, reproduction(problem, submission, result, options))
    return result


def reproduction(problem: Problem, submission: Submission, result: Result, options: Options) -> str:
    """The command that makes the first failing call again, on the same input."""
    if not (result.secret and result.secret.failed_case):
        return ""
    by_script = Path(sys.argv[0]).name == "eval.py"  # Then kernelcup may not be installed.
    words = ["python", sys.argv[0]] if by_script else ["kernelcup", "eval"]
    words.append(_short((submission.folder or Path.cwd()) / submission.name))
    built_in = problem.folder.parent == shipped.PROBLEMS
    words += ["-p", problem.name if built_in else _short(problem.folder)]
    words += ["--mode", Mode.BENCHMARK if result.status is Status.REJECTED else Mode.TEST]
    if options.device != "auto":
        words += ["--device", options.device]
    if options.sandbox is not Sandbox.OFF:
        words.append("--sandbox")
    return shlex.join([*words, "--case", result.secret.failed_case])


def _short(path: Path) -> str:
    if not path.is_relative_to(Path.cwd()):
        return str(path)
    relative = str(path.relative_to(Path.cwd()))
    return f"./{relative}" if relative in shipped.problem_names() else relative


def _read_rival(problem: Problem, path: Path) -> Submission:
    named = {entry.stem: entry for entry in shipped.entries(problem.name)}
    if problem.baseline_entry:
        named["baseline"] = problem.baseline_entry
    if not path.exists() and not path.suffix and str(path) not in named:
        raise UsageError(f"--vs {path}: no such file, nor an entry among {sorted(named)}")
    return Submission.read(path if path.exists() else named.get(str(path), path))
