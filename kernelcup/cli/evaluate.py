"""`kernelcup eval`: check and time a file."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from kernelcup import shipped
from kernelcup.cli import arguments as flags
from kernelcup.cli import hints
from kernelcup.cli.report import print_report
from kernelcup.cli.terminal import live_progress, print_json
from kernelcup.cli.watch import watch
from kernelcup.errors import UsageError
from kernelcup.judge import Limits, Options, Sampling, Sandbox, evaluate
from kernelcup.problem import Problem
from kernelcup.result import Mode, Result, Status
from kernelcup.spec import parse_spec
from kernelcup.submission import Submission

_LIMIT_FLAGS = {
    "timeout_s": "--timeout",
    "memory_mb": "--max-memory",
    "processes": "--max-processes",
    "file_mb": "--max-file",
    "log_mb": "--max-log",
    "output_mb": "--max-output",
}


def command(
    file: flags.FileArgument = None,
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
    case: flags.CasesFlag = None,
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
    max_calls: flags.MaxCallsFlag = None,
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
        sampling=flags.sampling(budget, precision, min_calls, max_calls),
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
    words = [hints.short(submission.path or Path(submission.name))]
    built_in = problem.folder.parent == shipped.PROBLEMS
    words += ["-p", problem.name if built_in else hints.short(problem.folder)]
    words += ["--mode", Mode.BENCHMARK if result.status is Status.REJECTED else Mode.TEST]
    if options.device != "auto":
        words += ["--device", options.device]
    if options.sandbox is not Sandbox.OFF:
        words.append("--sandbox")
    for name, flag in _LIMIT_FLAGS.items():
        if (limit := getattr(options.limits, name)) != getattr(Limits, name):
            words += [flag, str(limit)]
    return hints.command("eval", *words, "--case", result.secret.failed_case)


def _read_rival(problem: Problem, path: Path) -> Submission:
    named = {entry.stem: entry for entry in shipped.entries(problem.name)}
    if problem.baseline_entry:
        named["baseline"] = problem.baseline_entry
    if not path.exists() and not path.suffix and str(path) not in named:
        raise UsageError(f"--vs {path}: no such file, nor an entry among {sorted(named)}")
    return Submission.read(path if path.exists() else named.get(str(path), path))
