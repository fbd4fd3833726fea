"""`kernelcup bundle`: one self-contained file."""

from pathlib import Path
from typing import Annotated

import typer

from kernelcup import shipped
from kernelcup.cli import arguments as flags
from kernelcup.cli.terminal import console, plain, print_json
from kernelcup.entries.sources import PACKAGE, USUAL_MODULES, staged_modules
from kernelcup.errors import UsageError
from kernelcup.files import replace_file
from kernelcup.submission import Submission
from kernelcup.tools.bundle import MARK, bundle


def command(
    file: flags.FileArgument = None,
    problem_name: flags.ProblemFlag = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: ./NAME_bundle.py.")
    ] = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Pack a file with the modules and sources that it uses, for boards that take one file."""
    submission = Submission.read(file) if file else None
    board = submission.directive("leaderboard") if submission else None
    if submission and board and not problem_name and board.lower() not in shipped.problem_names():
        provided = set(USUAL_MODULES)  # Its line names a board elsewhere.
    else:
        problem, submission = flags.choose(file, problem_name)
        provided = staged_modules(problem)
    output = output or Path(f"{Path(submission.name).stem}_bundle.py")
    if output.is_file() and MARK not in Submission.read(output).source[:1000]:
        raise UsageError(f"{output} exists and is not a bundle; name another file with --output")
    made = bundle(submission, provided)
    replace_file(output, made.text)
    size = len(made.text.encode())
    if as_json:
        facts = {"bytes": size, "files": made.files, "packages": made.packages}
        print_json({"schema": 1, "output": str(output), **facts})
        return
    out = console()
    out.print(
        plain(f"wrote {output}: {len(made.files)} files, {size / 1e3:.0f} kB"), soft_wrap=True
    )
    if own := [name for name in made.files[1:] if not name.startswith(f"{PACKAGE}/")]:
        out.print(plain(f"from beside the entry it holds {', '.join(own)}"))
    if made.packages:
        out.print(plain(f"it imports {', '.join(made.packages)}, which the board must have"))
