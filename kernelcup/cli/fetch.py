"""`kernelcup fetch`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelcup.cli import board_arguments as flags
from kernelcup.cli import hints
from kernelcup.cli.board_tables import cell
from kernelcup.cli.terminal import console
from kernelcup.server import downloads
from kernelcup.server.client import RemoteReader


def command(
    problem: Annotated[str, typer.Argument(metavar="PROBLEM", help="As the server calls it.")],
    server: Annotated[str, typer.Option(metavar="URL", help="The competition's address.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Default: the problem's name."),
    ] = None,
    token: flags.TokenFlag = None,
) -> None:
    """Download a problem's starter, public tests and checker. Overwrites nothing.

    `eval` runs the problem's code unconfined, so fetch only from a host that you trust.
    """
    folder = output or Path(problem)
    downloads.unpack(RemoteReader(server, token).download(problem), folder)
    then = hints.command("eval", str(folder / "submission.py"))
    console().print(cell(f"wrote {folder}; next: {then}"), soft_wrap=True)
