-- The stores share their queries. The PostgreSQL step has the reason for these names.
ALTER TABLE runs RENAME COLUMN epoch TO writer_epoch;
ALTER TABLE runs RENAME COLUMN summary TO run_summary;

CREATE TABLE blobs (sha256 TEXT PRIMARY KEY NOT NULL, content BLOB NOT NULL);
CREATE TABLE run_blobs (
    run_id TEXT NOT NULL, sha256 TEXT NOT NULL, PRIMARY KEY (run_id, sha256)
) WITHOUT ROWID;
CREATE INDEX run_blobs_by_hash ON run_blobs (sha256);

CREATE TRIGGER delete_run_data AFTER DELETE ON runs BEGIN
    DELETE FROM events WHERE run_id = OLD.id;
    DELETE FROM blobs WHERE sha256 IN (SELECT sha256 FROM run_blobs WHERE run_id = OLD.id)
        AND NOT EXISTS (SELECT 1 FROM run_blobs WHERE sha256 = blobs.sha256 AND run_id <> OLD.id);
    DELETE FROM run_blobs WHERE run_id = OLD.id;
END;
