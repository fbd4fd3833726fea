"""What a worker is given and what it gives back. Both are plain JSON, and name no server's file."""

import dataclasses
import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from kernelcup import records
from kernelcup.board.names import one_line
from kernelcup.entries import judging, selection
from kernelcup.errors import RecordError, UsageError
from kernelcup.judge import Limits, Options, Progress, Sampling, Sandbox, Session
from kernelcup.judge.requests import Answer, ImportFailed, Opened, Request
from kernelcup.judge.staging import write_files
from kernelcup.problem import Problem, is_safe_name, load_problem
from kernelcup.result import Mode, Result
from kernelcup.runner.sandbox import compile_cache
from kernelcup.spec import Spec
from kernelcup.submission import Submission
from kernelcup.tools.profile import CaseProfile, trace_cases

SCHEMA = 1

Files = dict[str, str]
"""By path. Each character stands for one byte, so that any file travels in JSON."""


def pack_files(files: Mapping[str, bytes]) -> Files:
    return {path: content.decode("latin-1") for path, content in files.items()}


def unpack_files(files: Files) -> dict[str, bytes]:
    if not all(map(is_safe_name, files)):
        raise RecordError("a file's name would land outside its folder")
    return {path: text.encode("latin-1") for path, text in files.items()}


@dataclass(frozen=True)
class PackedSubmission:
    name: str
    source: str
    files: Files
    environment: dict[str, str]
    library: Files | None

    @classmethod
    def of(cls, submission: Submission) -> Self:
        files, environment = pack_files(submission.files), dict(submission.environment)
        library = None if submission.library is None else pack_files(submission.library)
        return cls(submission.name, submission.source, files, environment, library)

    def unpack(self, cache: Path | None) -> Submission:
        library = None if self.library is None else unpack_files(self.library)
        files = unpack_files(self.files)
        return Submission(
            self.name, self.source, None, files, self.environment, library, cache=cache
        )


@dataclass(frozen=True)
class Task:
    """It carries the problem itself. Where and how confined it runs is the worker's to say."""

    schema: int
    problem: str
    version: str
    problem_files: Files
    submissions: tuple[PackedSubmission, ...]
    mode: Mode
    cases: tuple[Spec, ...]
    seed: int | None
    hide_kernels: bool
    limits: Limits
    sampling: Sampling
    traced: bool = False
    """If the one submission passes, its timed cases are run again under the profiler."""
    owner: str = ""
    """Tasks with one owner and problem share a compile cache. With none, compilers start cold."""
    requests: tuple[Request, ...] | None = None
    """If set, the one submission is not judged, but asked these."""

    @classmethod
    def of(cls, problem: Problem, submissions: Sequence[Submission], options: Options) -> Self:
        return cls(
            schema=SCHEMA,
            problem=problem.name,
            version=problem.version,
            problem_files=pack_files(problem.portable_files()),
            submissions=tuple(map(PackedSubmission.of, submissions)),
            mode=options.mode,
            cases=options.cases,
            seed=options.seed,
            hide_kernels=options.hide_kernels,
            limits=options.limits,
            sampling=options.sampling,
        )


@dataclass(frozen=True)
class Report:
    results: tuple[Result, ...] = ()
    libraries: tuple[Files, ...] = ()
    """For each result, the files of kernelcup.kernels that its run used."""
    error: str = ""
    """Why there are no results. It may name a secret case, so it is for the host's eyes only."""
    profile: tuple[CaseProfile, ...] = ()
    unmet_need: str = ""
    """Why a `#!KERNELCUP needs` line rules this worker's device out. Then nothing was run."""
    opened: Opened | None = None
    answers: tuple[Answer, ...] = ()
    import_failure: str = ""
    """These three are for a task with requests."""

    def to_json(self) -> dict[str, Any]:
        return records.to_json(self) | {"results": [result.to_json() for result in self.results]}

    @classmethod
    def from_json(cls, document: Any) -> Self:
        report = records.from_json(cls, document)
        for result in document.get("results", ()):
            Result.from_json(result)  # For its schema number and its own checks.
        if len(report.libraries) != len(report.results):
            raise RecordError("the report does not have one library for each result")
        return report


@dataclass(frozen=True)
class WorkerConfig:
    """A worker's own settings."""

    device: str
    gpu: str
    """The kind of GPU whose jobs it takes."""
    sandbox: Sandbox = Sandbox.REQUIRED
    hidden: tuple[Path, ...] = ()

    def session(self) -> Session:
        """For all of the worker's tasks."""
        return Session(None, Options(device=self.device, sandbox=self.sandbox), _log_notice)


def execute(task: Task, config: WorkerConfig, session: Session) -> Report:
    try:
        if task.schema > SCHEMA:
            raise UsageError("the job comes from a newer kernelcup; upgrade this worker")
        session.options = Options(
            mode=task.mode,
            cases=task.cases,
            seed=task.seed,
            hide_kernels=task.hide_kernels,
            limits=task.limits,
            sampling=task.sampling,
            device=config.device,
            sandbox=config.sandbox,
            hidden=config.hidden,
        )
        cache = compile_cache.path_for(task.owner, task.problem) if task.owner else None
        candidates = [judging.Candidate("", each.unpack(cache)) for each in task.submissions]
        for submission in (each.submission for each in candidates if each.submission.needs):
            if reason := selection.unmet_need(submission, session.describe_device()):
                return Report(unmet_need=reason)
        problem, profile = _problem(task), []
        session.problem = problem
        if task.requests is not None:
            with session.hold(candidates[0].submission) as opened:
                return Report(opened=opened, answers=tuple(map(session.answer, task.requests)))
        judged = judging.judge_in(session, candidates)
        if task.traced and (first := judged[0]).result.passed:
            submission, cases = first.candidate.submission, first.result.timed_cases
            profile = trace_cases(session, submission, cases)
    except ImportFailed as error:
        return Report(error=str(error), import_failure=str(error))
    except (UsageError, OSError) as error:
        return Report(error=str(error) or type(error).__name__)
    libraries = tuple(pack_files(each.library) for each in judged)
    return Report(tuple(each.result for each in judged), libraries, profile=tuple(profile))


def _log_notice(step: Progress) -> None:
    """Such as whom the run is waiting for, which a host could not otherwise tell."""
    if step.notice:
        logging.getLogger(__name__).info("%s", one_line(step.text))


def _problem(task: Task) -> Problem:
    with tempfile.TemporaryDirectory(prefix="kernelcup-") as folder:
        write_files(Path(folder), unpack_files(task.problem_files))
        problem = dataclasses.replace(load_problem(Path(folder)), name=task.problem)
    if problem.version != task.version:
        raise UsageError(
            f"this worker reads {task.problem} as version {problem.version}, not {task.version};"
            " it must run the same kernelcup as the server"
        )
    return problem
