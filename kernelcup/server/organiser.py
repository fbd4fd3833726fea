"""Everything that an organiser can change, from a command, a page or the API.

Each action is one transaction, together with its line in the audit log.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from kernelcup.board import names, ranking
from kernelcup.board.store import Store
from kernelcup.entries import selection
from kernelcup.errors import UsageError
from kernelcup.server import audit_log, standings
from kernelcup.server.accounts import Accounts, User
from kernelcup.server.competition import Competition, HostedProblem
from kernelcup.server.dates import has_passed, in_words, parse_moment
from kernelcup.server.extensions import Extensions
from kernelcup.server.queue import Queue
from kernelcup.server.roster import Person, Roster, write_tokens

_REMOVED = "its author has left the competition"
_MAX_REASON = 500


class Organiser:
    """A method that returns text says in it what was done, unless it returns a token."""

    def __init__(self, store: Store, actor: str) -> None:
        self._store, self._actor, self._write = store, actor, store.database.write
        self._accounts, self._queue = Accounts(store.database), Queue(store)
        self._extensions = Extensions(store.database)

    def add_user(self, name: str, *, is_admin: bool = False, team: str = "") -> str:
        with self._write():
            token = self._accounts.add_user(name, is_admin=is_admin, team=team)
            user = self._accounts.user(name)
            role = " as an admin" * is_admin + (f" in {user.team}" if user.team else "")
            self.record("add-user", f"Added {user.name}{role}.")
        return token

    def import_users(self, roster: Roster, tokens_path: Path) -> tuple[int, list[str]]:
        """Returns how many were new, and where the roster disagrees with an existing account."""
        rows, notes = [], []
        with self._write():
            for person in roster.people:
                if isinstance(user := self._accounts.find(person.name), User):
                    if note := _disagreement(user, person):
                        notes.append(f"row {person.row}: {note}")
                    continue
                try:
                    token = self.add_user(person.name, team=person.team)
                except UsageError as error:
                    raise UsageError(f"row {person.row}: {error}") from None
                user = self._accounts.user(person.name)
                rows.append([user.name, user.team, *person.others, token])
            if rows:  # Before the commit: if the tokens cannot be written, nobody is added.
                write_tokens(tokens_path, ["name", "team", *roster.other_columns, "token"], rows)
        return len(rows), notes

    def new_token(self, name: str) -> str:
        with self._write():
            user = self._accounts.user(name)
            self.record("new-token", f"Replaced the token of {user.name}.")
            return self._accounts.new_token(user)

    def revoke(self, name: str) -> str:
        with self._write():
            self._accounts.revoke(user := self._accounts.user(name))
            return self.record("revoke", f"Revoked the token of {user.name}.")

    def rename(self, name: str, new_name: str) -> str:
        with self._write():
            who = self._accounts.user_or_team(name)
            new_name = self._accounts.rename(who, new_name)
            if new_name != who.name and self._store.entry_ids(user=new_name):
                raise UsageError(f"the store has entries of someone else called {new_name!r}")
            self._move_entries(who.name, new_name)
            return self.record("rename", f"Renamed {who.name} to {new_name}.")

    def set_team(self, name: str, team: str) -> str:
        """Entries stay with a team that still has members, and otherwise follow the user."""
        with self._write():
            before = self._accounts.user(name)
            self._accounts.set_team(before, team)
            after = self._accounts.user(name)
            done = f"{after.name} is in {after.team or 'no team'}."
            if after.entrant != before.entrant and not self._accounts.members(before.team):
                self._move_entries(before.entrant, after.entrant)
                done += f" The entries of {before.entrant} now belong to {after.entrant}."
            return self.record("set-team", done)

    def remove_user(self, name: str) -> str:
        """Deletes nothing. Entries that no teammate shares are taken off the boards."""
        with self._write():
            self._accounts.set_removed(user := self._accounts.user(name), True)
            if not self._accounts.members(user.team):
                self._replace_reasons(user, "", _REMOVED)
            return self.record("remove-user", f"Removed {user.name}.")

    def restore_user(self, name: str) -> str:
        """Returns a new token."""
        with self._write():
            if not (user := self._accounts.user(name)).is_removed:
                raise UsageError(f"{user.name} has not been removed")
            self._accounts.set_removed(user, False)
            self._replace_reasons(user, _REMOVED, "")
            self.record("restore-user", f"Restored {user.name}.")
            return self._accounts.new_token(self._accounts.user(name))

    def extend(self, name: str, hosted: HostedProblem, until: str) -> str:
        deadline = parse_moment(until, "the new deadline")
        _check_extension(hosted, deadline)
        with self._write():
            self._extensions.grant(who := self._accounts.user_or_team(name), hosted.name, deadline)
            done = f"{who.name} may enter {hosted.name} until {in_words(deadline)}."
            return self.record("extend", done)

    def withdraw_extension(self, name: str, problem: str) -> str:
        with self._write():
            if not self._extensions.withdraw(who := self._accounts.user_or_team(name), problem):
                raise UsageError(f"{who.name} has no extension for {problem}")
            return self.record("extend", f"Withdrew the extension of {who.name} for {problem}.")

    def disqualify(self, entry_id: int, reason: str) -> str:
        if not 0 < len(reason := reason.strip()) <= _MAX_REASON:
            raise UsageError(f"the reason must have 1 to {_MAX_REASON} characters")
        with self._write():
            self._store.disqualify(entry_id, reason)
            return self.record("disqualify", f"Disqualified submission {entry_id}: {reason}")

    def reinstate(self, entry_id: int) -> str:
        with self._write():
            if (entry := self._store.entry(entry_id)).disqualified:
                self._queue.reconsider(entry)
            self._store.disqualify(entry_id, "")
            return self.record("reinstate", f"Reinstated submission {entry_id}.")

    def rejudge(self, ids: Sequence[int]) -> str:
        with self._write():
            ids = list(dict.fromkeys(ids))
            if not (queued := [each for each in ids if self._queue.rejudge(each)]):
                raise UsageError(
                    f"submission {ids[0]} is queued already, was cancelled, has no source, or was"
                    " not sent to be ranked"
                )
            done = f"Queued {len(queued)} of {len(ids)}: {', '.join(map(str, queued))}."
            return self.record("rejudge", done)

    def rejudge_outdated(self, competition: Competition) -> str:
        """Entries whose problem has changed, and those that got no result."""
        with self._write():
            due = self._queue.given_up()
            queued = sum(map(self._queue.rejudge, due))
            for hosted in competition.problems:
                outdated = [
                    each
                    for each in selection.outdated(self._store, hosted.problem)
                    if each not in due
                ]
                if count := sum(map(self._queue.rejudge, outdated)):
                    self._queue.void_final_rejudge(hosted.name)
                due, queued = due + outdated, queued + count
            return self.record("rejudge", f"Queued {queued} of {len(due)} in {competition.name}.")

    def rejudge_final(self, competition: Competition, problem: str | None = None) -> str:
        """Runs the best entry of everyone on the roster, and the baseline, once more.

        Doing it again takes only entries that have become someone's best since.
        """
        chosen = [competition.named(problem)] if problem else competition.problems
        with self._write():
            outcomes = [f"{hosted.name}: {self._queue_finals(hosted)}." for hosted in chosen]
            return self.record("final-rejudge", " ".join(["Final rejudge.", *outcomes]))

    def submit_shipped(self, competition: Competition) -> str:
        work = [
            (hosted.problem, gpu, candidate)
            for hosted in competition.problems
            for gpu in hosted.gpus or self._queue.known_gpus()
            for candidate in selection.shipped_candidates(hosted.problem)
        ]
        if not work:
            raise UsageError(
                "no worker has joined yet, or no entries are shipped for these problems"
            )
        with self._write():
            for problem, gpu, candidate in work:
                entry_id = self._store.add_submission(problem, candidate.user, candidate.submission)
                self._queue.add(entry_id, gpu)
            done = f"Queued {len(work)}. A worker skips those that need another device."
            return self.record("submit-shipped", done)

    def record(self, action: str, done: str) -> str:
        audit_log.record(self._store.database, self._actor, action, done)
        return done

    def _queue_finals(self, hosted: HostedProblem) -> str:
        last = self._extensions.last_deadline(hosted)
        if last and not has_passed(last):
            return f"not yet, since it can be entered until {in_words(last)}"
        if waiting := self._queue.unfinished(hosted.name):
            return f"not yet, since {len(waiting)} of its ranked runs are in the queue"
        entrants = {user.entrant for user in self._accounts.users() if not user.is_admin}
        entrants.add(hosted.baseline_user)
        due = [
            entry.id
            for board in ranking.boards(self._store, hosted.name, hosted.problem.version)
            for entry in sorted(standings.counted_entries(self._store, board).values())
            if not entry.is_final and entry.entrant in entrants
        ]
        return f"queued {sum(self._queue.rejudge(each, is_final=True) for each in due)}"

    def _move_entries(self, old: str, new: str) -> None:
        self._store.rename_user(old, new)
        self._queue.change_owner(old, new)

    def _replace_reasons(self, user: User, old: str, new: str) -> None:
        for entry in self._store.entries(self._store.entry_ids(user=user.entrant)):
            if entry.disqualified == old:
                self._store.disqualify(entry.id, new)


def notices(store: Store, competition: Competition) -> Iterator[str]:
    """What an organiser should know, and might not."""
    queue = Queue(store)
    for hosted in competition.problems:
        if hosted.deadline and has_passed(hosted.deadline):
            yield f"{hosted.name}: its deadline passed on {in_words(hosted.deadline)}"
        outdated = {*selection.outdated(store, hosted.problem)} - {*queue.unfinished(hosted.name)}
        if outdated:
            yield (
                f"{hosted.name}: outdated entries ({len(outdated)}) are not ranked with new ones"
                " until `admin rejudge`"
            )
    if failed := queue.given_up():
        yield f"`admin rejudge` would queue again the entries ({len(failed)}) that got no result"


def _disagreement(user: User, person: Person) -> str | None:
    if user.name.casefold().split() != person.name.casefold().split():
        return f"{person.name} is taken to be {user.name}, and gets no account of their own"
    if user.is_removed:
        return f"{user.name} was removed, and stays so until `admin restore-user`"
    if person.team and names.folded(person.team) != names.folded(user.entrant):
        return f"{user.name} stays in {user.team or 'no team'}; `admin set-team` changes that"
    return None


def _check_extension(hosted: HostedProblem, deadline: datetime) -> None:
    if hosted.deadline is None:
        raise UsageError(f"{hosted.name} has no deadline to extend")
    if deadline <= hosted.deadline:
        raise UsageError(f"{hosted.name} is open until {in_words(hosted.deadline)} anyway")
