"""`kernelcup admin …`: run on the server's machine, whether or not the server is running."""

import os
import pwd
from pathlib import Path
from typing import Annotated

import typer

from kernelcup import records
from kernelcup.board.database import default_home
from kernelcup.board.store import Store
from kernelcup.cli.arguments import JsonFlag
from kernelcup.cli.board_arguments import CompetitionFlag
from kernelcup.cli.board_tables import cell, new_table, note
from kernelcup.cli.terminal import console, print_json
from kernelcup.errors import UsageError
from kernelcup.server import audit_log, served, similarity
from kernelcup.server.accounts import Accounts
from kernelcup.server.competition import Competition
from kernelcup.server.extensions import Extensions
from kernelcup.server.organiser import Organiser
from kernelcup.server.roster import read_roster, unused_tokens_path
from kernelcup.server.schema import existing_store, open_store
from kernelcup.units import format_moment

app = typer.Typer(help="Manage a competition's users and entries.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]
UserOrTeam = Annotated[str, typer.Argument(metavar="NAME", help="A user's or a team's.")]
EntryId = Annotated[int, typer.Argument(metavar="ID")]


def _store() -> Store:
    return existing_store(default_home())


def _organiser(*, may_create_store: bool = False) -> Organiser:
    """Users and shipped entries may be added before the server first starts."""
    store = open_store(default_home()) if may_create_store else _store()
    try:
        login = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container's user may have no name.
        login = f"user {os.getuid()}"
    return Organiser(store, f"{login} (command line)")


def _competition(given: Path | None) -> Competition:
    return served.competition_of(_store(), given)


def _say(done: str) -> None:
    console().print(cell(done), soft_wrap=True)


def _remark(text: str) -> None:
    console(stderr=True).print(note(text), soft_wrap=True)


def _print_table(headers: list[str], rows: list[list[str]], if_none: str) -> None:
    table = new_table(*headers)
    for row in rows:
        table.add_row(*map(cell, row))
    console().print(table if rows else if_none)


@app.command()
def add_user(
    name: Name,
    admin: Annotated[
        bool, typer.Option("--admin", help="An organiser: sees every entry, and the admin pages.")
    ] = False,
    team: Annotated[str, typer.Option(metavar="NAME", help="A new or an existing team.")] = "",
) -> None:
    """Add a user and print their token. It is shown this once."""
    print(_organiser(may_create_store=True).add_user(name, is_admin=admin, team=team))
    _remark(f"The token is for the store in {default_home()}.")


@app.command()
def import_users(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="CSV, with `name` and maybe `team`.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: beside the roster."),
    ] = None,
) -> None:
    """Add those of a roster who are new, and write a sheet of their tokens."""
    output = output or unused_tokens_path(file)
    try:
        roster = read_roster(file)
        added, notes = _organiser(may_create_store=True).import_users(roster, output)
    except UsageError as error:
        raise UsageError(f"{file}: {error}. Nobody was added") from None
    for text in notes:
        _remark(text)
    where = f" Their tokens are in {output}, and nowhere else." if added else ""
    _remark(f"Added {added} of {len(roster.people)} to {default_home()}.{where}")


@app.command()
def new_token(name: Name) -> None:
    """Print a new token for a user, and revoke the old one."""
    print(_organiser().new_token(name))


@app.command()
def revoke(name: Name) -> None:
    """Revoke a user's token. Their entries stay."""
    _say(_organiser().revoke(name))


@app.command()
def rename(name: UserOrTeam, new_name: Annotated[str, typer.Argument(metavar="NEW")]) -> None:
    """Rename a user or a team. Tokens, entries and extensions are kept."""
    _say(_organiser().rename(name, new_name))


@app.command()
def set_team(
    name: Name, team: Annotated[str, typer.Argument(metavar="TEAM", help="'' for none.")]
) -> None:
    """Move a user to a team. Their entries follow, unless teammates stay behind."""
    _say(_organiser().set_team(name, team))


@app.command()
def remove_user(name: Name) -> None:
    """Take a user off the roster, and entries that no teammate shares off the boards."""
    _say(_organiser().remove_user(name))


@app.command()
def restore_user(name: Name) -> None:
    """Undo a removal, and print a new token."""
    print(_organiser().restore_user(name))


@app.command()
def users(as_json: JsonFlag = False) -> None:
    """List the users."""
    listed = Accounts(_store().database).users()
    if as_json:
        return print_json(records.to_json(listed))
    rows = [
        [
            *(user.name, user.team),
            "removed" if user.is_removed else "admin" if user.is_admin else "competitor",
            "valid" if user.has_token else "revoked",
        ]
        for user in listed
    ]
    _print_table(["user", "team", "role", "token"], rows, "There are no users.")


@app.command()
def extend(
    name: UserOrTeam,
    problem: Annotated[str, typer.Argument(metavar="PROBLEM")],
    until: Annotated[
        str, typer.Argument(metavar="UNTIL", help="'YYYY-MM-DD H:MM' in UTC, or none to withdraw.")
    ],
    competition: CompetitionFlag = None,
) -> None:
    """Give a user or a team a later deadline for one problem."""
    if until.lower() == "none":
        _say(_organiser().withdraw_extension(name, problem))
    else:
        _say(_organiser().extend(name, _competition(competition).named(problem), until))


@app.command()
def extensions(as_json: JsonFlag = False) -> None:
    """List the extensions."""
    listed = Extensions(_store().database).listing()
    if as_json:
        return print_json(records.to_json(listed))
    rows = [[each.name, each.problem, format_moment(each.deadline)] for each in listed]
    _print_table(["user or team", "problem", "until (UTC)"], rows, "None has been granted.")


@app.command()
def disqualify(
    entry_id: EntryId,
    reason: Annotated[str, typer.Option(help="It is public.")] = "by the host's decision",
) -> None:
    """Take an entry off the board."""
    _say(_organiser().disqualify(entry_id, reason))


@app.command()
def reinstate(entry_id: EntryId) -> None:
    """Undo a disqualification."""
    _say(_organiser().reinstate(entry_id))


@app.command()
def rejudge(
    ids: Annotated[
        list[int] | None,
        typer.Argument(metavar="ID", help="Default: outdated ones, and any with no result."),
    ] = None,
    competition: CompetitionFlag = None,
) -> None:
    """Queue entries to run again on the server's workers. The old results are kept."""
    organiser = _organiser()
    _say(organiser.rejudge(ids) if ids else organiser.rejudge_outdated(_competition(competition)))


@app.command()
def final_rejudge(
    problem: Annotated[
        str | None, typer.Argument(metavar="PROBLEM", help="Default: each that has closed.")
    ] = None,
    competition: CompetitionFlag = None,
) -> None:
    """Run everyone's best entry again on new seeds. The standings then count those runs."""
    _say(_organiser().rejudge_final(_competition(competition), problem))


@app.command()
def submit_shipped(competition: CompetitionFlag = None) -> None:
    """Queue the shipped entries. They give the boards a baseline to show speed-ups over."""
    _say(_organiser(may_create_store=True).submit_shipped(_competition(competition)))


@app.command()
def similar(competition: CompetitionFlag = None, as_json: JsonFlag = False) -> None:
    """List entries of different users that share most of their code."""
    matches = similarity.matches(_store(), _competition(competition))
    if as_json:
        return print_json(records.to_json(matches))
    rows = [
        [match.problem, f"{first.id} by {first.user}", f"{e.id} by {e.user}", f"{e.share:.0%}"]
        for match in matches
        for first in match.entries[:1]
        for e in match.entries[1:]
    ]
    _print_table(["problem", "earlier", "later", ">shared"], rows, "No two users' code matches.")


@app.command()
def log(as_json: JsonFlag = False) -> None:
    """List what organisers have done, and who did it."""
    actions = audit_log.newest_first(_store().database)[0][::-1]
    if as_json:
        return print_json(records.to_json(actions))
    rows = [[format_moment(each.time), each.actor, each.detail] for each in actions]
    _print_table([">when (UTC)", "who", "what"], rows, "Nothing has been done yet.")


@app.command()
def backup(file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Copy the whole store to a new file. This is safe while the server runs."""
    _store().database.backup(file)
    _say(f"Wrote {file}. It holds every source and secret seed.")
