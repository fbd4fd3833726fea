"""The one way to run a file. The judge is a process of its own, so callers need no torch."""

import contextlib
import multiprocessing
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from kernelcup.errors import ProblemError, ProblemImportError, UsageError
from kernelcup.judge.answers import CaseCheck
from kernelcup.judge.interpreter import python_command
from kernelcup.judge.options import Options, Progress, Sandbox
from kernelcup.judge.requests import Answer, ImportFailed, Opened, Request
from kernelcup.judge.visibility import visible_devices
from kernelcup.problem import Problem
from kernelcup.result import Device, Result
from kernelcup.submission import Submission

OnProgress = Callable[[Progress], None]


class Session:
    """A judge that stays warm from one file to the next. Each file still gets a fresh process.

    `problem`, `options` and `progress` may be replaced between calls. Bad options raise
    `UsageError`, and a broken problem `ProblemError`; the session can be used again after either.
    It serves one thread at a time. Sessions on one GPU take turns.
    """

    def __init__(
        self,
        problem: Problem | None = None,
        options: Options | None = None,
        progress: OnProgress | None = None,
    ) -> None:
        self.problem, self.options, self.progress = problem, options or Options(), progress
        self._judge: _JudgeProcess | None = None
        self._loaded_version: str | None = None

    def __enter__(self) -> Self:
        self._running_judge()  # It starts while the caller does other things.
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        if self._judge:
            self._judge.close()
        self._judge = self._loaded_version = None

    def evaluate(self, submissions: Sequence[Submission]) -> list[Result]:
        """Judges them on the same inputs, alternating their calls. One result for each.

        Whatever a submission does ends in its result.
        """
        return self._ask("evaluate", list(submissions))

    @contextlib.contextmanager
    def hold(self, submission: Submission) -> Iterator[Opened]:
        """Keeps the GPU, and a runner with this file, for `answer`. Ask nothing else meanwhile."""
        try:
            yield self._ask("hold", submission)
        finally:
            if self._judge and self._judge.serves(self.options.device):
                self._judge.ask(("release",))

    def answer(self, request: Request) -> Answer:
        """A runner that dies of it is replaced. Raises `ImportFailed`."""
        return self._running_judge().ask(("answer", request), self.progress)

    def compile(self, submission: Submission) -> None:
        """Only imports it, so that what it builds then is in its cache. A failure is ignored."""
        self._ask("compile", submission)

    def check_problem(self) -> list[CaseCheck]:
        """Whether the problem's checker accepts what is right and fails what is not."""
        return self._ask("check_problem")

    def describe_device(self) -> Device:
        """What `Result.device` would be, less the driver and the clocks."""
        return self._running_judge().ask(("describe", self.options.device))

    def _running_judge(self) -> "_JudgeProcess":
        if not (self._judge and self._judge.serves(self.options.device)):
            self.close()
            self._judge = _JudgeProcess(self.options.device, self.options.sandbox)
        return self._judge

    def _ask(self, request: str, *arguments: Any) -> Any:
        if self.problem is None:
            raise UsageError("the session has no problem yet")
        judge = self._running_judge()
        message = (request, self.problem, self.options, *arguments)
        if self._loaded_version == self.problem.version:
            # Some code imports only once in a process, as where it defines an operator of torch's.
            with contextlib.suppress(ProblemImportError):
                return judge.ask(message, self.progress)
        if self._loaded_version:
            judge.ask(("restart",))  # A problem's code may have changed torch's settings.
        self._loaded_version = self.problem.version
        return judge.ask(message, self.progress)


def evaluate(
    problem: Problem,
    submissions: Sequence[Submission],
    options: Options | None = None,
    progress: OnProgress | None = None,
) -> list[Result]:
    """`Session.evaluate`, in a session of its own."""
    with Session(problem, options, progress) as session:
        return session.evaluate(submissions)


def describe_device(device: str = "auto") -> Device:
    """`Session.describe_device`, with no problem. Takes a few seconds."""
    judge = _JudgeProcess(device, None)
    try:
        return judge.ask(("describe", device))
    finally:
        judge.close()


class _JudgeProcess:
    """Its other side is `kernelcup.judge.main`."""

    def __init__(self, device: str, sandbox: Sandbox | None) -> None:
        """With no `sandbox` it gets ready for no runner."""
        self._device = device
        visible = visible_devices(device)
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [*python_command("kernelcup.judge.main"), str(theirs.fileno()), sandbox or ""],
                env=os.environ | visible,
                stdin=subprocess.DEVNULL,
                stdout=2,  # What a problem prints must not mix with the caller's JSON.
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches it once, through `close`.
            )

    def serves(self, device: str) -> bool:
        return device == self._device and self._process.poll() is None

    def ask(self, request: tuple[Any, ...], progress: OnProgress | None = None) -> Any:
        try:
            answer = self._exchange(request)
            while isinstance(answer, Progress):
                if progress:
                    progress(answer)
                answer = self._exchange(None)
        except BaseException:
            self.close()
            raise
        if isinstance(answer, UsageError | ImportFailed):
            raise answer
        return answer

    def close(self) -> None:
        self._process.terminate()
        self._connection.close()
        self._process.wait()

    def _exchange(self, request: tuple[Any, ...] | None) -> Any:
        try:
            if request:
                self._connection.send(request)
            return self._connection.recv()
        except (EOFError, ConnectionError):
            code = self._process.wait()
            raise ProblemError(f"the judge's process died, with exit code {code}") from None
