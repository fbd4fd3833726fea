"""The `kernelcup` command. Each command's module is imported only when it is wanted."""

import importlib
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import kernelcup
from kernelcup.errors import UsageError

# Name -> ("module:attribute" under kernelcup.cli, its line in --help), in the order of --help. The
# attribute is a function with typer's annotations, or a typer.Typer for a group. Each module keeps
# torch and optional extras inside its functions.
COMMANDS = {
    "eval": ("evaluate:command", "Check a submission and time it."),
    "suite": ("suite:command", "Judge a folder of entries on a folder of problems."),
    "problems": ("problems:command", "List the built-in problems, or describe one."),
    "new": ("new:command", "Write a starter, or a folder for a new problem."),
    "tune": ("tune:command", "Find the fastest setting for each ranked case."),
    "profile": ("profile:command", "Show each case's kernels and idle gaps."),
    "sanitize": ("sanitize:command", "Look for memory faults and races."),
    "bundle": ("bundle:command", "Pack a file with the sources that it uses."),
    "doctor": ("doctor:command", "Say what this machine can do, and how to mend what it cannot."),
    "submit": ("submit:command", "Check, time, store and rank files."),
    "board": ("board:command", "Show each user's best entry."),
    "show": ("show:command", "Show one submission's result, source or log."),
    "compare": ("compare:command", "Say whether one entry is faster than another."),
    "history": ("board:history", "List entries in the order of their submission."),
    "export": ("export:command", "Write out the store as JSON or as a table."),
    "import": ("export:import_", "Add another store's entries to this one."),
    "rejudge": ("rejudge:command", "Run stored entries on their problem as it is now."),
    "fetch": ("fetch:command", "Download a problem from a competition's server."),
    "standings": ("standings:command", "Show a competition's points and totals."),
    "serve": ("serve:command", "Host a competition."),
    "worker": ("serve:worker", "Run a server's jobs on this machine."),
    "admin": ("admin:app", "Manage a competition's users and entries."),
}


class _LazyGroup(TyperGroup):
    _only_listing = _wants_json = False

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Enough of each to list it, and to suggest it for a name that is mistyped.
        self.commands = {name: TyperCommand(name, help=COMMANDS[name][1]) for name in COMMANDS}

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Importing every command just to list it would make --help slow."""
        self._only_listing = True
        try:
            super().format_help(ctx, formatter)
        finally:
            self._only_listing = False

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if self._only_listing or cmd_name not in COMMANDS:
            return self.commands.get(cmd_name)
        module, attribute = COMMANDS[cmd_name][0].split(":")
        target = getattr(importlib.import_module(f"kernelcup.cli.{module}"), attribute)
        holder = typer.Typer(add_completion=False, rich_markup_mode=None)
        if isinstance(target, typer.Typer):
            holder.add_typer(target, name=cmd_name)
        else:
            holder.command(cmd_name)(target)
        return typer.main.get_group(holder).commands[cmd_name]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._wants_json = "--json" in args
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            from kernelcup.cli.terminal import print_error

            print_error(str(error))
            self._print_json_error(str(error))
            raise typer.Exit(2) from None
        except Exception as error:
            if hasattr(error, "format_message"):  # The parser's, whose classes typer keeps private.
                self._print_json_error(error.format_message())
            raise

    def _print_json_error(self, message: str) -> None:
        if self._wants_json:
            from kernelcup.cli.terminal import print_json

            print_json({"schema": 1, "error": message})


# Drawn by rich, the help would take twice as long to appear.
app = typer.Typer(
    cls=_LazyGroup, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"kernelcup {kernelcup.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version."),
    ] = False,
) -> None:
    """Check, time and rank GPU kernels."""


def main(arguments: list[str] | None = None) -> None:
    # Tables hold µ and ±, and an export must be the same file in every locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    app(sys.argv[1:] if arguments is None else arguments, prog_name="kernelcup")
