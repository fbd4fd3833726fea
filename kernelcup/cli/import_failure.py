"""For `tune` and `profile`, which have no result to print if the file cannot be imported."""

import contextlib
from collections.abc import Iterator

import typer

from kernelcup.cli.terminal import print_error, print_json
from kernelcup.judge.requests import ImportFailed
from kernelcup.result import Status


@contextlib.contextmanager
def reporting_import_failure(as_json: bool) -> Iterator[None]:
    try:
        yield
    except ImportFailed as error:
        if as_json:
            print_json({"schema": 1, "status": Status.ERROR, "message": str(error), "cases": []})
        print_error(str(error))
        raise typer.Exit(1) from None
