"""`kernelcup eval --watch`: run again whenever a file of the run is saved."""

import contextlib
import sys
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NoReturn

from kernelcup.cli.terminal import console, print_error, print_json
from kernelcup.entries import defaults
from kernelcup.entries.sources import find_sources, staged_modules
from kernelcup.errors import UsageError

_POLL_S = 0.05


def watch(
    run: Callable[[], object],
    file: Path | None,
    problem_name: str | None,
    others: Sequence[Path],
    as_json: bool,
) -> NoReturn:
    watched = set(others)
    while True:
        with contextlib.suppress(UsageError):  # The run says what is wrong with a file.
            problem, submission, _ = defaults.choose(file, problem_name)
            watched.add(submission.path or Path(submission.name))
            watched |= set(problem.sources)
            watched |= {*find_sources(submission, staged_modules(problem)).files.values()}
        before = _stamps(watched)  # Before the run, so that a save during it counts.
        try:
            run()
        except UsageError as error:
            print_error(str(error))
            if as_json:
                print_json({"schema": 1, "error": str(error)})
        sys.stdout.flush()
        console(stderr=True).print("watching for a save; Ctrl-C ends", style="dim")
        while _stamps(watched) == before:
            time.sleep(_POLL_S)
        time.sleep(_POLL_S)  # An editor may save in several steps.


def _stamps(paths: Collection[Path]) -> dict[Path, tuple[int, int]]:
    stamps = {}
    for path in paths:
        with contextlib.suppress(OSError):
            status = path.stat()
            stamps[path] = status.st_mtime_ns, status.st_size
    return stamps
