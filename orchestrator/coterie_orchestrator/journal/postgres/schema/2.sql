-- A format 1 replica checks the format only at startup, and would take placeholders for values.
-- Each of its writes and API reads uses one of these columns, so the new names make them all fail.
ALTER TABLE runs RENAME COLUMN epoch TO writer_epoch;
ALTER TABLE runs RENAME COLUMN summary TO run_summary;

CREATE TABLE blobs (sha256 text COLLATE "C" PRIMARY KEY, content bytea NOT NULL);
-- Uncompressed, so that a commit does not wait for compression, and `substr` reads only its range.
ALTER TABLE blobs ALTER COLUMN content SET STORAGE EXTERNAL;
CREATE TABLE run_blobs (
    run_id text COLLATE "C",
    sha256 text COLLATE "C" REFERENCES blobs,
    PRIMARY KEY (run_id, sha256)
);
CREATE INDEX run_blobs_by_hash ON run_blobs (sha256);

-- Both functions take one advisory lock, after their statement has locked its rows of `runs`:
-- shared to add references, and exclusive to remove them. Each later query has a new snapshot, so a
-- deletion sees every reference, and the last of several concurrent deletions sees none.

-- A NULL content means that the blob exists. If it no longer does, the foreign key fails.
CREATE FUNCTION store_blobs(accepted_run_ids text[], run_ids text[], hashes text[], contents bytea[])
RETURNS boolean LANGUAGE plpgsql AS $store$ BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('coterie blobs'));
    -- Sorted, so that two commits of the same new blobs cannot deadlock.
    INSERT INTO blobs SELECT sha256, content
    FROM unnest(run_ids, hashes, contents) AS blob (run_id, sha256, content)
    WHERE run_id = ANY (accepted_run_ids) AND content IS NOT NULL
    ORDER BY sha256 ON CONFLICT DO NOTHING;
    INSERT INTO run_blobs SELECT * FROM unnest(run_ids, hashes) AS blob (run_id, sha256)
    WHERE run_id = ANY (accepted_run_ids) ON CONFLICT DO NOTHING;
    RETURN true;
END $store$;

CREATE FUNCTION delete_run_data() RETURNS trigger LANGUAGE plpgsql AS $delete$
DECLARE
    hashes text[] := ARRAY(SELECT sha256 FROM run_blobs WHERE run_id = OLD.id);
BEGIN
    DELETE FROM events WHERE run_id = OLD.id;
    IF cardinality(hashes) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtext('coterie blobs'));
        DELETE FROM run_blobs WHERE run_id = OLD.id;
        DELETE FROM blobs WHERE sha256 = ANY (hashes)
        AND NOT EXISTS (SELECT FROM run_blobs WHERE run_blobs.sha256 = blobs.sha256);
    END IF;
    RETURN NULL;
END $delete$;
CREATE TRIGGER delete_run_data AFTER DELETE ON runs FOR EACH ROW EXECUTE FUNCTION delete_run_data();
