"""The migrations of the store's `server` part. docs/formats.md describes the tables."""

from pathlib import Path

from kernelcup.board.database import FILE_NAME
from kernelcup.board.store import Store
from kernelcup.errors import UsageError

MIGRATIONS = (
    """
    CREATE TABLE users (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL UNIQUE,
        folded TEXT NOT NULL UNIQUE,        -- Keeps out names that only look different.
        is_admin INTEGER NOT NULL,
        created TEXT NOT NULL
    );

    CREATE TABLE tokens (
        sha256 TEXT PRIMARY KEY,
        user_id INTEGER NOT NULL REFERENCES users,
        created TEXT NOT NULL,
        revoked TEXT
    );
    CREATE INDEX tokens_by_user ON tokens (user_id);

    -- Each kind of GPU that has had a worker or a job.
    CREATE TABLE gpus (
        name TEXT PRIMARY KEY COLLATE NOCASE,
        turn INTEGER NOT NULL DEFAULT 0     -- The latest turn that has started.
    );

    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        submission_id INTEGER REFERENCES submissions ON DELETE SET NULL,
        lane TEXT NOT NULL,                 -- The user whose turn it takes; empty for an admin's.
        gpu TEXT NOT NULL COLLATE NOCASE,
        mode TEXT NOT NULL,
        turn INTEGER NOT NULL,
        state TEXT NOT NULL DEFAULT 'queued',
        attempts INTEGER NOT NULL DEFAULT 0,
        ticket TEXT UNIQUE,                 -- Of the attempt in progress: the one that may report.
        error TEXT NOT NULL DEFAULT '',
        created TEXT NOT NULL,
        started TEXT,
        finished TEXT
    );
    CREATE INDEX jobs_in_order ON jobs (state, gpu, turn);
    CREATE INDEX jobs_by_submission ON jobs (submission_id);
    CREATE INDEX jobs_by_lane ON jobs (lane, gpu, turn);
    CREATE INDEX jobs_by_time ON jobs (lane, created);
    """,
    """
    CREATE TABLE profiles (
        submission_id INTEGER PRIMARY KEY REFERENCES submissions ON DELETE CASCADE,
        cases TEXT NOT NULL                 -- JSON, as `kernelcup profile` gives it.
    );
    """,
    """
    -- The board's tables know a team as one user, with the team's name.
    CREATE TABLE teams (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL,
        folded TEXT NOT NULL UNIQUE
    );
    ALTER TABLE users ADD COLUMN team_id INTEGER REFERENCES teams;
    ALTER TABLE users ADD COLUMN is_removed INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX users_by_team ON users (team_id);

    CREATE TABLE extensions (
        user_id INTEGER REFERENCES users,
        team_id INTEGER REFERENCES teams ON DELETE CASCADE,
        problem TEXT NOT NULL COLLATE NOCASE,
        deadline TEXT NOT NULL,
        CHECK ((user_id IS NULL) != (team_id IS NULL))
    );

    ALTER TABLE jobs ADD COLUMN uploader_id INTEGER REFERENCES users;
    ALTER TABLE jobs ADD COLUMN is_final INTEGER NOT NULL DEFAULT 0;  -- Of the final rejudge.
    CREATE INDEX jobs_that_are_final ON jobs (submission_id) WHERE is_final;

    CREATE TABLE audit_log (
        id INTEGER PRIMARY KEY,
        time TEXT NOT NULL,
        actor TEXT NOT NULL,
        action TEXT NOT NULL,
        detail TEXT NOT NULL
    );

    -- A cache: the hash of each submission's code without its comments and names.
    CREATE TABLE fingerprints (
        submission_id INTEGER PRIMARY KEY REFERENCES submissions ON DELETE CASCADE,
        sha256 TEXT NOT NULL
    );

    -- One row, once a server has run.
    CREATE TABLE served (
        competition_file BLOB NOT NULL      -- Its path; empty for the default.
    );
    """,
    """
    DROP TABLE fingerprints;
    CREATE TABLE fingerprints (             -- A cache.
        submission_id INTEGER PRIMARY KEY REFERENCES submissions ON DELETE CASCADE,
        statements BLOB NOT NULL            -- For each, 8 bytes: a hash and a length.
    );
    """,
)


def open_store(home: Path) -> Store:
    store = Store(home)
    store.database.migrate("server", MIGRATIONS)
    return store


def existing_store(home: Path) -> Store:
    """An empty one, made on the spot, would hide that KERNELCUP_HOME is not the server's."""
    if not (home / FILE_NAME).exists():
        raise UsageError(f"there is no store in {home}; set KERNELCUP_HOME as the server has it")
    return open_store(home)


def served_entries(store: Store) -> set[int]:
    """Those that a server has queued. It adds no table to a store that was never served."""
    with store.database.read() as db:
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'jobs'").fetchone():
            return set()
        return {row[0] for row in db.execute("SELECT submission_id FROM jobs")}
