"""`kernelcup eval`: check and time a file."""

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Annotated

import typer

from kernelcup import handout, shipped
from kernelcup.cli import arguments as flags
from kernelcup.cli import hints
from kernelcup.cli.debug import debug
from kernelcup.cli.report import print_report
from kernelcup.cli.terminal import console, live_progress, plain, print_json
from kernelcup.cli.watch import watch
from kernelcup.entries import defaults
from kernelcup.entries.neighbours import with_neighbours
from kernelcup.entries.sources import staged_modules
from kernelcup.errors import UsageError
from kernelcup.judge import Limits, Options, Sampling, Sandbox, Session
from kernelcup.problem import Problem
from kernelcup.result import Mode, Result, Status
from kernelcup.runner.sandbox import compile_cache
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
    timer: flags.TimerFlag = None,
    sandbox: Annotated[
        bool, typer.Option("--sandbox", help="Isolate the submission, as `submit` does.")
    ] = False,
    watching: Annotated[
        bool, typer.Option("--watch", help="Run again whenever a file of the run is saved.")
    ] = False,
    debugging: Annotated[
        bool, typer.Option("--debug", help="Make the failing call in this process, for a debugger.")
    ] = False,
    dump: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the failing call's input and output.")
    ] = None,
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
    if dump:
        try:
            dump.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make the folder {dump}: {error.strerror}") from None
    options = Options(
        mode=mode,
        cases=tuple(map(parse_spec, case or ())),
        seed=seed,
        dump=dump,
        device=device,
        timer=timer,
        sandbox=Sandbox.ON if sandbox else Sandbox.OFF,
        sampling=flags.sampling(budget, precision, min_calls, max_calls),
        limits=Limits(timeout, max_memory, max_processes, max_file, max_log, max_output),
    )
    if debugging:
        if sandbox or watching or as_json or vs:
            raise UsageError("--debug does not go with --sandbox, --watch, --json or --vs")
        raise typer.Exit(0 if debug(*flags.choose(file, problem_name), options) else 1)
    with contextlib.closing(Session(defaults.choose(file, problem_name).problem, options)) as warm:
        run = functools.partial(_run_once, warm, file, problem_name, vs or [], as_json)
        if watching:
            watch(run, file, problem_name, vs or [], as_json)
        if not run().passed:
            raise typer.Exit(1)


def _run_once(
    session: Session, file: Path | None, problem_name: str | None, vs: list[Path], as_json: bool
) -> Result:
    problem, submission = flags.choose(file, problem_name)
    others = [defaults.read_rival(problem, path) for path in vs]
    entries = [submission, *others]
    if session.options.sandbox is not Sandbox.OFF:
        entries = [_for_sandbox(problem, entry) for entry in entries]
    with live_progress() as progress:
        session.problem, session.progress = problem, progress
        result, *rivals = session.evaluate(entries)
    repeat = "" if result.passed else reproduction(problem, submission, result, session.options)
    if as_json:
        extras = {"vs": [rival.to_json() for rival in rivals], "reproduce": repeat}
        print_json(result.to_json() | {key: value for key, value in extras.items() if value})
    else:
        print_report(result, rivals, repeat)
    is_named = problem_name or handout.named_problem(submission)
    if not (is_named or result.passed or any(c.status is Status.PASSED for c in result.cases)):
        hint = (
            f"{submission.name} names no problem, so it ran as {problem.name}: give -p, or a line"
        )
        hint += " `#!POPCORN leaderboard NAME`"
        console(stderr=True).print(plain(hint), style="yellow", soft_wrap=True)
    return result


def _for_sandbox(problem: Problem, entry: Submission) -> Submission:
    """Each file has a compile cache of its own, since another may be a stranger's."""
    cache = compile_cache.path_for(entry.path, problem.name)
    return dataclasses.replace(with_neighbours(entry, staged_modules(problem))[0], cache=cache)


def reproduction(problem: Problem, submission: Submission, result: Result, options: Options) -> str:
    """The command that makes the first failing call again, on the same input."""
    words = [hints.short(submission.path or Path(submission.name))]
    built_in = problem.folder.parent == shipped.PROBLEMS
    words += ["-p", problem.name if built_in else hints.short(problem.folder)]
    words += ["--mode", Mode.BENCHMARK if result.status is Status.REJECTED else Mode.TEST]
    if options.device != "auto":
        words += ["--device", options.device]
    if options.timer:
        words += ["--timer", options.timer]
    if options.sandbox is not Sandbox.OFF:
        words.append("--sandbox")
    for name, flag in _LIMIT_FLAGS.items():
        if (limit := getattr(options.limits, name)) != getattr(Limits, name):
            words += [flag, str(limit)]
    if result.secret and result.secret.failed_case:  # Otherwise the import failed.
        words += ["--case", result.secret.failed_case]
    return hints.command("eval", *words)
