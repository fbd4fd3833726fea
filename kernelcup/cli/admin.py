"""`kernelcup admin …`: run on the server's machine, whether or not the server is running."""

from pathlib import Path
from typing import Annotated

import typer

from kernelcup.board.database import FILE_NAME, default_home
from kernelcup.board.store import Store
from kernelcup.cli.arguments import JsonFlag
from kernelcup.cli.board_tables import cell, new_table, note
from kernelcup.cli.serve import CompetitionFlag
from kernelcup.cli.terminal import console, print_json
from kernelcup.entries import selection
from kernelcup.errors import UsageError
from kernelcup.result import Mode
from kernelcup.server.accounts import Accounts
from kernelcup.server.competition import DEFAULT_FILE, load_competition
from kernelcup.server.queue import ADMIN_LANE, Queue
from kernelcup.server.schema import open_store

app = typer.Typer(help="Manage a competition's users and entries.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]
EntryId = Annotated[int, typer.Argument(metavar="ID")]


def _store() -> Store:
    """An empty one, made on the spot, would hide that KERNELCUP_HOME is not the server's."""
    home = default_home()
    if not (home / FILE_NAME).exists():
        raise UsageError(f"there is no store in {home}; set KERNELCUP_HOME as the server has it")
    return open_store(home)


def _accounts() -> Accounts:
    return Accounts(_store().database)


@app.command()
def add_user(
    name: Name,
    admin: Annotated[
        bool, typer.Option("--admin", help="May see, disqualify and rejudge every entry.")
    ] = False,
) -> None:
    """Add a user and print their token. It is shown this once."""
    home = default_home()  # Users may be added before the server first starts.
    print(Accounts(open_store(home).database).add_user(name, is_admin=admin))
    console(stderr=True).print(note(f"The token is for the store in {home}."), soft_wrap=True)


@app.command()
def new_token(name: Name) -> None:
    """Print a new token for a user, and revoke the old one."""
    print(_accounts().new_token(name))


@app.command()
def revoke(name: Name) -> None:
    """Revoke a user's token. Their entries stay."""
    _accounts().revoke(name)
    console().print(cell(f"Revoked the token of {name}."))


@app.command()
def users(as_json: JsonFlag = False) -> None:
    """List the users."""
    listed = _accounts().users()
    if as_json:
        print_json([vars(user) | {"has_token": has_token} for user, has_token in listed])
        return
    table = new_table("user", "role", "token")
    for user, has_token in listed:
        role = "admin" if user.is_admin else "competitor"
        table.add_row(cell(user.name), role, "valid" if has_token else "revoked")
    console().print(table)


@app.command()
def disqualify(
    entry_id: EntryId,
    reason: Annotated[str, typer.Option(help="It is public.")] = "by the host's decision",
) -> None:
    """Take an entry off the board."""
    if not reason.strip():
        raise UsageError("the reason must not be empty")
    _store().disqualify(entry_id, reason)
    console().print(f"Disqualified submission {entry_id}.")


@app.command()
def reinstate(entry_id: EntryId) -> None:
    """Undo a disqualification."""
    _store().disqualify(entry_id, "")
    console().print(f"Reinstated submission {entry_id}.")


@app.command()
def rejudge(
    ids: Annotated[
        list[int] | None,
        typer.Argument(metavar="ID", help="Default: outdated ones, and any with no result."),
    ] = None,
    competition: CompetitionFlag = None,
) -> None:
    """Queue entries to run again on the server's workers. The old results are kept."""
    store = _store()
    problems = () if ids else load_competition(competition or DEFAULT_FILE).problems
    due = ids or [each for hosted in problems for each in selection.outdated(store, hosted.problem)]
    queue = Queue(store)
    due = list(dict.fromkeys(due if ids else due + queue.given_up()))
    with store.database.write():
        queued = sum(map(queue.rejudge, due))
    console().print(f"Queued {queued} of {len(due)}.")


@app.command()
def submit_shipped(competition: CompetitionFlag = None) -> None:
    """Queue the shipped entries. They give the boards a baseline to show speed-ups over."""
    store = open_store(default_home())
    queue = Queue(store)
    work = [
        (hosted.problem, gpu, candidate)
        for hosted in load_competition(competition or DEFAULT_FILE).problems
        for gpu in hosted.gpus or queue.known_gpus()
        for candidate in selection.shipped_candidates(hosted.problem)
    ]
    if not work:
        raise UsageError("no worker has joined yet, or no entries are shipped for these problems")
    with store.database.write():
        for problem, gpu, candidate in work:
            entry_id = store.add_submission(problem, candidate.user, candidate.submission)
            queue.add(entry_id, ADMIN_LANE, gpu, Mode.LEADERBOARD)
    console().print(f"Queued {len(work)}.")


@app.command()
def backup(file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Copy the whole store to a new file. This is safe while the server runs."""
    _store().database.backup(file)
    console().print(cell(f"Wrote {file}. It holds every source and secret seed."), soft_wrap=True)
