"""Users and their tokens. A token is random and long, so a plain hash of it is safe to store."""

import hashlib
import secrets
from dataclasses import dataclass

from kernelcup.board import names
from kernelcup.board.database import Database
from kernelcup.board.model import timestamp
from kernelcup.errors import UsageError


@dataclass(frozen=True)
class User:
    id: int
    name: str
    is_admin: bool


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add_user(self, name: str, *, is_admin: bool = False) -> str:
        """Returns the user's token, which cannot be recovered later."""
        name = names.user_name(name)
        with self._database.write() as db:
            values = (name, names.folded(name), is_admin, timestamp())
            if not db.execute(
                "INSERT OR IGNORE INTO users VALUES (NULL, ?, ?, ?, ?)", values
            ).rowcount:
                raise UsageError(f"the name {name!r} is taken; `admin new-token` replaces a token")
            return self.new_token(name)

    def new_token(self, name: str) -> str:
        """Revokes the user's earlier token."""
        token = f"kc_{secrets.token_hex(24)}"
        with self._database.write() as db:
            values = (_hashed(token), self.revoke(name), timestamp())
            db.execute("INSERT INTO tokens VALUES (?, ?, ?, NULL)", values)
        return token

    def revoke(self, name: str) -> int:
        """Returns the user's id. Their entries stay on the board."""
        with self._database.write() as db:
            query = "SELECT id FROM users WHERE folded = ?"
            if not (user := db.execute(query, (names.folded(name),)).fetchone()):
                raise UsageError(f"there is no user {name!r}")
            query = "UPDATE tokens SET revoked = ? WHERE user_id = ? AND revoked IS NULL"
            db.execute(query, (timestamp(), user["id"]))
        return user["id"]

    def authenticate(self, token: str) -> User | None:
        with self._database.read() as db:
            query = """SELECT id, name, is_admin FROM tokens JOIN users ON id = user_id
                       WHERE sha256 = ? AND revoked IS NULL"""
            row = db.execute(query, (_hashed(token.strip()),)).fetchone()
        return User(row["id"], row["name"], bool(row["is_admin"])) if row else None

    def users(self) -> list[tuple[User, bool]]:
        """Each with whether they hold a valid token."""
        with self._database.read() as db:
            query = """SELECT id, name, is_admin, EXISTS (SELECT 1 FROM tokens
                       WHERE user_id = id AND revoked IS NULL) FROM users ORDER BY id"""
            return [(User(row[0], row[1], bool(row[2])), bool(row[3])) for row in db.execute(query)]


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
