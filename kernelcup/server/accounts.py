"""Users, teams and tokens. A token is random and long, so a plain hash of it is safe to store."""

import hashlib
import secrets
import sqlite3
from dataclasses import dataclass

from kernelcup.board import names
from kernelcup.board.database import Database
from kernelcup.board.model import Entry, timestamp
from kernelcup.errors import UsageError

_USERS = """SELECT users.id, users.name, is_admin, coalesce(teams.name, ''), is_removed,
                EXISTS (SELECT 1 FROM tokens WHERE user_id = users.id AND revoked IS NULL)
            FROM users LEFT JOIN teams ON teams.id = team_id"""


@dataclass(frozen=True)
class User:
    id: int
    name: str
    is_admin: bool
    team: str
    """Empty for someone who competes alone."""
    is_removed: bool
    has_token: bool

    @property
    def entrant(self) -> str:
        """The name that owns their entries, their place and their hourly limit."""
        return self.team or self.name


@dataclass(frozen=True)
class Team:
    id: int
    name: str


class Accounts:
    """No two names, of users or of teams, differ only in letter case or spacing."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def authenticate(self, token: str) -> User | None:
        holder = "users.id = (SELECT user_id FROM tokens WHERE sha256 = ? AND revoked IS NULL)"
        return next(iter(self._users(holder, _hashed(token.strip()))), None)

    def users(self) -> list[User]:
        """The removed ones too."""
        return self._users("TRUE")

    def members(self, team: str) -> list[User]:
        return self._users("teams.folded = ? AND NOT is_removed", names.folded(team))

    def is_competitors(self, entry: Entry) -> bool:
        """Whether it belongs to someone on the roster, and no admin shares or uploaded it."""
        owners = "coalesce(teams.name, users.name) = ?"
        uploader = "users.id IN (SELECT uploader_id FROM jobs WHERE submission_id = ?)"
        found = self._users(f"{owners} OR {uploader}", entry.user, str(entry.id))
        return bool(found) and not any(user.is_admin for user in found)

    def find(self, name: str) -> User | Team | None:
        folded = names.folded(name)
        if found := self._users("users.folded = ?", folded):
            return found[0]
        with self._database.read() as db:
            row = db.execute("SELECT id, name FROM teams WHERE folded = ?", (folded,)).fetchone()
        return Team(*row) if row else None

    def user(self, name: str) -> User:
        if not isinstance(found := self.find(name), User):
            raise UsageError(f"there is no user {name!r}")
        return found

    def by_id(self, user_id: int) -> User:
        if not (found := self._users("users.id = ?", str(user_id))):
            raise UsageError(f"there is no user {user_id}")
        return found[0]

    def user_or_team(self, name: str) -> User | Team:
        if not (found := self.find(name)):
            raise UsageError(f"there is no user or team {name!r}")
        return found

    def add_user(self, name: str, *, is_admin: bool = False, team: str = "") -> str:
        """Returns the user's token, which cannot be recovered later."""
        with self._database.write() as db:
            name = self._free_name(name)
            db.execute(
                "INSERT INTO users (name, folded, is_admin, created) VALUES (?, ?, ?, ?)",
                (name, names.folded(name), is_admin, timestamp()),
            )
            user = self.user(name)
            self.set_team(user, team)
            return self.new_token(user)

    def new_token(self, user: User) -> str:
        """Revokes the user's earlier token."""
        if user.is_removed:
            raise UsageError(f"{user.name} was removed; restore them first")
        token = f"kc_{secrets.token_hex(24)}"
        with self._database.write() as db:
            self.revoke(user)
            values = (_hashed(token), user.id, timestamp())
            db.execute("INSERT INTO tokens VALUES (?, ?, ?, NULL)", values)
        return token

    def revoke(self, user: User) -> None:
        with self._database.write() as db:
            query = "UPDATE tokens SET revoked = ? WHERE user_id = ? AND revoked IS NULL"
            db.execute(query, (timestamp(), user.id))

    def set_removed(self, user: User, is_removed: bool) -> None:
        """The name stays taken, so that no newcomer inherits the entries."""
        with self._database.write() as db:
            self.revoke(user)
            db.execute("UPDATE users SET is_removed = ? WHERE id = ?", (is_removed, user.id))

    def rename(self, who: User | Team, name: str) -> str:
        """Returns the name as it is stored."""
        with self._database.write() as db:
            name = self._free_name(name, holder=who)
            table = "users" if isinstance(who, User) else "teams"
            query = f"UPDATE {table} SET name = ?, folded = ? WHERE id = ?"
            db.execute(query, (name, names.folded(name), who.id))
        return name

    def set_team(self, user: User, team: str) -> None:
        """No name, or the user's own, means no team.

        A team exists while it has members, and the last to leave keeps its extensions.
        """
        with self._database.write() as db:
            is_alone = names.folded(team) in ("", names.folded(user.name))
            team_id = None if is_alone else self._team_id(db, team)
            db.execute("UPDATE users SET team_id = ? WHERE id = ?", (team_id, user.id))
            emptied = """SELECT id FROM teams WHERE folded = :team
                         AND NOT EXISTS (SELECT 1 FROM users WHERE team_id = teams.id)"""
            values = {"team": names.folded(user.team), "user": user.id}
            inherit = "UPDATE extensions SET user_id = :user, team_id = NULL"
            db.execute(f"{inherit} WHERE team_id IN ({emptied})", values)
            db.execute(f"DELETE FROM teams WHERE id IN ({emptied})", values)

    def _team_id(self, db: sqlite3.Connection, name: str) -> int:
        if isinstance(found := self.find(name), Team):
            return found.id
        name = self._free_name(name)
        query = "INSERT INTO teams VALUES (NULL, ?, ?) RETURNING id"
        return db.execute(query, (name, names.folded(name))).fetchone()[0]

    def _free_name(self, name: str, holder: User | Team | None = None) -> str:
        name = names.user_name(name)
        if (found := self.find(name)) and found != holder:
            kind = (
                "team"
                if isinstance(found, Team)
                else "removed user"
                if found.is_removed
                else "user"
            )
            raise UsageError(f"the name {name!r} is taken by a {kind}")
        return name

    def _users(self, condition: str, *values: str) -> list[User]:
        with self._database.read() as db:
            rows = db.execute(f"{_USERS} WHERE {condition} ORDER BY users.id", values)
            return [User(r[0], r[1], bool(r[2]), r[3], bool(r[4]), bool(r[5])) for r in rows]


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
