CREATE TABLE journal (id text NOT NULL, format integer NOT NULL);
INSERT INTO journal VALUES (left(md5(gen_random_uuid()::text), 12), 1);
CREATE TABLE runs (
    id text COLLATE "C" PRIMARY KEY,
    owner text NOT NULL,
    team text NOT NULL,
    state integer NOT NULL,
    epoch integer NOT NULL,
    request_id text,
    summary bytea NOT NULL,
    -- Set when a run becomes RUNNING, and cleared by its executor's first write.
    unstarted_since timestamptz,
    -- Identifies the Temporal workflow that schedules a RUNNING run.
    batch text COLLATE "C",
    UNIQUE (owner, request_id)
);
CREATE INDEX runs_by_owner ON runs (owner, id);
CREATE INDEX runs_by_team ON runs (team, id);
CREATE INDEX runs_by_state ON runs (state, id);
CREATE INDEX runs_unstarted ON runs (unstarted_since) WHERE unstarted_since IS NOT NULL;
CREATE INDEX runs_by_batch ON runs (batch) WHERE batch IS NOT NULL;
CREATE TABLE events (
    run_id text COLLATE "C",
    number integer,
    body bytea NOT NULL,
    PRIMARY KEY (run_id, number)
);
CREATE TABLE tokens (
    name text COLLATE "C" PRIMARY KEY,
    hash text NOT NULL UNIQUE,
    admin boolean NOT NULL
);

CREATE FUNCTION announce_run() RETURNS trigger LANGUAGE plpgsql AS $announce$ BEGIN
    PERFORM pg_notify('coterie_runs', OLD.id || ' ' || current_setting('application_name'));
    RETURN NULL;
END $announce$;
CREATE TRIGGER changed AFTER UPDATE ON runs FOR EACH ROW
    WHEN (OLD.epoch <> NEW.epoch OR OLD.state <> NEW.state) EXECUTE FUNCTION announce_run();
CREATE TRIGGER deleted AFTER DELETE ON runs FOR EACH ROW EXECUTE FUNCTION announce_run();
