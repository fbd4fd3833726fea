"""The migrations of the store's `board` part. docs/formats.md describes the tables."""

MIGRATIONS = (
    """
    CREATE TABLE blobs (
        sha256 TEXT PRIMARY KEY,
        content BLOB NOT NULL
    );

    CREATE TABLE submissions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        uid TEXT NOT NULL UNIQUE,           -- The same in every store that imports it.
        problem TEXT NOT NULL,
        user TEXT NOT NULL,
        file TEXT NOT NULL,
        submitted TEXT NOT NULL,
        source_sha256 TEXT NOT NULL,
        files TEXT NOT NULL,                -- JSON, path to hash: staged beside the source.
        library TEXT NOT NULL,              -- Likewise: the kernelcup.kernels files that it used.
        disqualified TEXT NOT NULL          -- The reason, or empty.
    );
    CREATE INDEX submissions_by_user ON submissions (user, id);
    CREATE INDEX submissions_by_source ON submissions (source_sha256);

    CREATE TABLE boards (
        id INTEGER PRIMARY KEY,
        problem TEXT NOT NULL,
        version TEXT NOT NULL,
        device_name TEXT NOT NULL,
        arch TEXT NOT NULL,
        num_cu INTEGER NOT NULL,
        num_chiplets INTEGER NOT NULL,
        device_type TEXT NOT NULL,
        baseline TEXT NOT NULL DEFAULT '',  -- The user that speed-ups are measured against.
        cases TEXT NOT NULL DEFAULT '[]',   -- JSON: the specs of the ranked cases.
        revision INTEGER NOT NULL DEFAULT 0,  -- Grows with every change, so readers can cache.
        UNIQUE (problem, version, device_name, arch, num_cu, num_chiplets)
    );

    -- Where a problem that is not built in was last seen, so that its name is enough.
    CREATE TABLE problem_folders (
        problem TEXT PRIMARY KEY,
        folder BLOB NOT NULL
    );

    CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        uid TEXT NOT NULL UNIQUE,
        submission_id INTEGER NOT NULL REFERENCES submissions ON DELETE CASCADE,
        board_id INTEGER NOT NULL REFERENCES boards,
        user TEXT NOT NULL,                 -- This and the next repeat the submission's,
        submitted TEXT NOT NULL,            -- so that the indexes below can hold them.
        sitting TEXT NOT NULL,              -- Shared by runs whose calls alternated.
        started TEXT NOT NULL,
        mode TEXT NOT NULL,
        status TEXT NOT NULL,
        score_s REAL,
        error_s REAL,                       -- The score's standard error,
        freedom REAL,                       -- and the degrees of freedom behind that.
        cases_s TEXT NOT NULL,              -- JSON: the time of each ranked case.
        warned INTEGER NOT NULL,
        listed INTEGER NOT NULL DEFAULT 0,  -- Its submission's newest leaderboard run on the board.
        ranked INTEGER NOT NULL DEFAULT 0   -- Listed, passed and not disqualified.
    );
    CREATE INDEX runs_by_submission ON runs (submission_id);
    CREATE INDEX runs_by_time ON runs (board_id, submitted, submission_id) WHERE listed;
    CREATE INDEX runs_by_score ON runs (board_id, score_s, submitted, submission_id) WHERE ranked;
    CREATE INDEX runs_by_user ON runs (board_id, user, score_s, submitted) WHERE ranked;

    -- Apart from runs, so that ranking never pages through samples and logs.
    CREATE TABLE results (
        run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        public TEXT NOT NULL,
        secret TEXT
    );

    -- Each user's best ranked run, kept up to date by every write.
    CREATE TABLE bests (
        board_id INTEGER NOT NULL REFERENCES boards,
        user TEXT NOT NULL,
        run_id INTEGER NOT NULL,
        score_s REAL NOT NULL,
        submitted TEXT NOT NULL,
        PRIMARY KEY (board_id, user)
    ) WITHOUT ROWID;
    CREATE INDEX bests_by_score ON bests (board_id, score_s, submitted, run_id);
    """,
    """
    -- Each timer has boards of its own. SQLite changes a UNIQUE constraint only by a new table.
    PRAGMA defer_foreign_keys = ON;
    CREATE TABLE old_boards AS SELECT * FROM boards;
    DROP TABLE boards;
    CREATE TABLE boards (
        id INTEGER PRIMARY KEY,
        problem TEXT NOT NULL,
        version TEXT NOT NULL,
        device_name TEXT NOT NULL,
        arch TEXT NOT NULL,
        num_cu INTEGER NOT NULL,
        num_chiplets INTEGER NOT NULL,
        device_type TEXT NOT NULL,
        baseline TEXT NOT NULL DEFAULT '',
        cases TEXT NOT NULL DEFAULT '[]',
        revision INTEGER NOT NULL DEFAULT 0,
        timer TEXT NOT NULL,
        UNIQUE (problem, version, device_name, arch, num_cu, num_chiplets, timer)
    );
    INSERT INTO boards SELECT *, 'runner' FROM old_boards;
    DROP TABLE old_boards;

    -- A run's place among its submission's, from 0. `started` is from a clock that may be wrong.
    ALTER TABLE runs ADD position INTEGER NOT NULL DEFAULT 0;
    UPDATE runs SET position = (
        SELECT count(*) FROM runs AS other WHERE other.submission_id = runs.submission_id
        AND (other.started, other.id) < (runs.started, runs.id)
    );
    """,
    """
    -- Rows closer than this to the run are tied with it: the score's slack, by the portable timer.
    ALTER TABLE runs ADD tie_s REAL NOT NULL DEFAULT 0;
    """,
)
