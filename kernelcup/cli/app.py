"""The `kernelcup` command. Each command's module is imported only when it is wanted."""

import importlib
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import kernelcup
from kernelcup.cli.terminal import print_error
from kernelcup.errors import UsageError

# Name -> "module:attribute" under kernelcup.cli, in the order of --help. The attribute is a
# function with typer's annotations, or a typer.Typer for a group. --help imports every module, so
# each keeps torch and optional extras inside its functions.
COMMANDS = {
    "eval": "evaluate:command",
    "problems": "problems:command",
    "new": "new:command",
    "tune": "tune:command",
    "profile": "profile:command",
    "sanitize": "sanitize:command",
    "bundle": "bundle:command",
    "submit": "submit:command",
    "board": "board:command",
    "show": "show:command",
    "compare": "compare:command",
    "history": "board:history",
    "export": "export:command",
    "import": "export:import_",
    "rejudge": "submit:rejudge",
    "serve": "serve:command",
    "worker": "serve:worker",
    "admin": "admin:app",
}


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        module, attribute = COMMANDS[cmd_name].split(":")
        target = getattr(importlib.import_module(f"kernelcup.cli.{module}"), attribute)
        holder = typer.Typer(add_completion=False)
        if isinstance(target, typer.Typer):
            holder.add_typer(target, name=cmd_name)
        else:
            holder.command(cmd_name)(target)
        command = typer.main.get_group(holder).commands[cmd_name]
        for parameter in command.params:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""  # Or the help shows <bool>, as if it took a value.
        return command

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            print_error(str(error))
            raise typer.Exit(2) from None


app = typer.Typer(cls=_LazyGroup, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"kernelcup {kernelcup.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", metavar="", callback=_print_version, help="Print the version."),
    ] = False,
) -> None:
    """Check, time and rank GPU kernels."""


def main(arguments: list[str] | None = None) -> None:
    app(sys.argv[1:] if arguments is None else arguments, prog_name="kernelcup")
