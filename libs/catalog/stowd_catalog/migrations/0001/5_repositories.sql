-- Deletes up to `most` entries and returns how many.
CREATE FUNCTION empty_repository(repo_id bigint, most integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    repo constant repositories := enter_gate(repo_id);
BEGIN
    IF repo.read_only THEN
        PERFORM fail('read_only');
    END IF;
    RETURN cardinality(apply_changes(repo, ARRAY(
        SELECT jsonb_populate_record(NULL::change_request, jsonb_build_object('kind', 'DELETE', 'name', name))
        FROM entries WHERE repository_id = repo_id ORDER BY name LIMIT most
    ), date_trunc('second', clock_timestamp())));
END $$;

CREATE FUNCTION delete_repository(repo_id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    repo constant repositories := enter_gate(repo_id);
BEGIN
    IF repo.read_only THEN
        PERFORM fail('read_only');
    ELSIF EXISTS (SELECT FROM entries WHERE repository_id = repo_id) THEN
        PERFORM fail('repository_not_empty');
    END IF;
    PERFORM close_upload(repo_id, id) FROM uploads WHERE repository_id = repo_id;
    DELETE FROM repositories WHERE id = repo_id;
END $$;

CREATE FUNCTION create_upload(repo_id bigint, upload bytea, entry_name bytea, entry_metadata json)
RETURNS timestamptz LANGUAGE plpgsql AS $$
BEGIN
    IF (enter_gate(repo_id)).read_only THEN
        PERFORM fail('read_only');
    END IF;
    INSERT INTO uploads (id, repository_id, name, metadata) VALUES (upload, repo_id, entry_name, entry_metadata);
    RETURN now();
END $$;
