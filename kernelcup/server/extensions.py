"""Later deadlines for some users and teams."""

from dataclasses import dataclass
from datetime import datetime

from kernelcup.board.database import Database
from kernelcup.board.model import timestamp
from kernelcup.server.accounts import Team, User
from kernelcup.server.competition import HostedProblem


@dataclass(frozen=True)
class Extension:
    name: str
    """The user's or the team's."""
    problem: str
    deadline: str


class Extensions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def grant(self, who: User | Team, problem: str, deadline: datetime) -> None:
        with self._database.write() as db:
            self.withdraw(who, problem)
            query = f"INSERT INTO extensions ({_column(who)}, problem, deadline) VALUES (?, ?, ?)"
            db.execute(query, (who.id, problem, timestamp(deadline)))

    def withdraw(self, who: User | Team, problem: str) -> bool:
        with self._database.write() as db:
            query = f"DELETE FROM extensions WHERE {_column(who)} = ? AND problem = ?"
            return bool(db.execute(query, (who.id, problem)).rowcount)

    def listing(self) -> list[Extension]:
        with self._database.read() as db:
            query = """SELECT coalesce(users.name, teams.name), problem, deadline FROM extensions
                       LEFT JOIN users ON users.id = user_id
                       LEFT JOIN teams ON teams.id = extensions.team_id ORDER BY deadline, 1"""
            return [Extension(*row) for row in db.execute(query)]

    def deadline_for(self, hosted: HostedProblem, user: User | None) -> datetime | None:
        """The latest of the problem's, the user's and their team's."""
        if user is None:
            return hosted.deadline
        theirs = "user_id = :user OR team_id = (SELECT team_id FROM users WHERE id = :user)"
        return self._latest(hosted, theirs, user=user.id)

    def last_deadline(self, hosted: HostedProblem) -> datetime | None:
        """After it nobody can enter."""
        return self._latest(hosted, "TRUE")

    def _latest(self, hosted: HostedProblem, condition: str, **values: int) -> datetime | None:
        if hosted.deadline is None:
            return None
        with self._database.read() as db:
            query = f"SELECT deadline FROM extensions WHERE problem = :problem AND ({condition})"
            rows = db.execute(query, {"problem": hosted.name, **values})
            return max([hosted.deadline, *(datetime.fromisoformat(row[0]) for row in rows)])


def _column(who: User | Team) -> str:
    return "user_id" if isinstance(who, User) else "team_id"
