CREATE TABLE runs (
    id TEXT PRIMARY KEY, owner TEXT NOT NULL, team TEXT NOT NULL, state INTEGER NOT NULL,
    epoch INTEGER NOT NULL, request_id TEXT, summary BLOB NOT NULL, UNIQUE (owner, request_id)
);
CREATE INDEX runs_by_owner ON runs (owner, id);
CREATE INDEX runs_by_team ON runs (team, id);
CREATE INDEX runs_by_state ON runs (state, id);
CREATE TABLE events (
    run_id TEXT NOT NULL, number INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (run_id, number)
);
CREATE TABLE tokens (name TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, admin BOOLEAN NOT NULL);
