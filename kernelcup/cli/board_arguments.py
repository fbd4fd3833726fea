"""Flags that the board's commands share, and the store or server that they choose."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kernelcup import shipped
from kernelcup.board.database import FILE_NAME, default_home, user_home
from kernelcup.board.model import Details
from kernelcup.board.reader import Reader, StoreReader
from kernelcup.board.store import Store, UnknownEntryError
from kernelcup.errors import UsageError
from kernelcup.result import Timer

ProblemArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="PROBLEM",
        help="A name or a problem folder. Default: all of them.",
        autocompletion=shipped.problem_names,
    ),
]
ServerFlag = Annotated[
    str | None, typer.Option("--server", metavar="URL", help="Use this server, not the store.")
]
TokenFlag = Annotated[
    str | None, typer.Option("--token", envvar="KERNELCUP_TOKEN", help="Your token on the server.")
]
CompetitionFlag = Annotated[
    Path | None,
    typer.Option(
        "--competition", metavar="FILE", help="Default: the one last served, or the built-in."
    ),
]
RecordsFlag = Annotated[
    bool, typer.Option("--records", help="Read the shipped H100 records, not the store.")
]
SandboxFlag = Annotated[bool, typer.Option("--sandbox/--no-sandbox", help="Confine the files.")]
UserFilterFlag = Annotated[
    str | None, typer.Option("--user", metavar="NAME", help="Only this user's entries.")
]
VersionFlag = Annotated[
    str | None,
    typer.Option("--problem-version", metavar="HASH", help="An earlier version of the problem."),
]
TimerFlag = Annotated[
    Timer | None,
    typer.Option(case_sensitive=False, help="Only this timer's boards; `runner` is release 0.1's."),
]
WithFlag = Annotated[
    list[Path] | None,
    typer.Option("--with", metavar="FILE", help="A further file, from the entry's folder."),
]
PlotFlag = Annotated[
    Path | None, typer.Option("--plot", metavar="FILE", help="Also draw it, as .png or .svg.")
]


def local_reader(
    records: bool = False, version: str | None = None, timer: Timer | None = None
) -> StoreReader:
    if not records:
        return StoreReader(Store.for_reading(default_home()), version, timer)
    from kernelcup.board.transfer import shipped_records

    return StoreReader(shipped_records(), version or "any", timer)


def open_reader(
    server: str | None,
    token: str | None,
    records: bool = False,
    version: str | None = None,
    timer: Timer | None = None,
) -> Reader:
    if not server:
        return local_reader(records, version, timer)
    if records or version or timer:
        raise UsageError("--server goes with none of --records, --problem-version and --timer")
    from kernelcup.server.client import RemoteReader

    return RemoteReader(server, token)


def other_store() -> str:
    """`make` and `kernelcup` default to different stores. Says so, if the other one exists."""
    commands = {Path("leaderboard").resolve(): "make", user_home().resolve(): "kernelcup"}
    if not commands.pop(default_home().resolve(), None):
        return ""
    for home, command in commands.items():
        if os.path.isfile(home / FILE_NAME):  # noqa: PTH113 (False, not an error, if it is private)
            return f"`{command}` keeps its results apart; KERNELCUP_HOME={home} shows those."
    return ""


def find_details(reader: Reader, entry_id: int, records: bool) -> Details:
    """The id may be from another board: `make` keeps its own store, and an empty one shows ours."""
    try:
        return reader.details(entry_id)
    except UnknownEntryError as error:
        others = f"--records reads the shipped results. {other_store()}".strip()
        where = "the shipped records" if records else f"{default_home()}; {others}"
        raise UsageError(f"{error} in {where}") from None
