-- Raises an error of stowd_common.errors by its code.
CREATE FUNCTION fail(code text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = 'ST000', MESSAGE = code;
END $$;

-- Every id made before that time sorts below this.
CREATE FUNCTION id_floor(at timestamptz) RETURNS bytea LANGUAGE sql STABLE
RETURN substr(int8send((date_part('epoch', at) * 1000)::bigint), 3);

CREATE FUNCTION unix_time(at timestamptz) RETURNS bigint LANGUAGE sql STABLE
RETURN floor(date_part('epoch', at))::bigint;

-- Sorts above every name with that prefix, since UTF-8 has no byte 0xff.
CREATE FUNCTION past_prefix(prefix bytea) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN prefix || '\xff'::bytea;

CREATE FUNCTION require_repository(repo_id bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN CASE WHEN EXISTS (SELECT FROM repositories WHERE id = repo_id) THEN true
            ELSE fail('no_such_repository') END;

-- Takes the repository's gate. The statements that follow see all that its last holder did.
CREATE FUNCTION enter_gate(repo_id bigint) RETURNS repositories LANGUAGE plpgsql AS $$
DECLARE
    repo repositories;
BEGIN
    SELECT * INTO repo FROM repositories WHERE id = repo_id FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM fail('no_such_repository');
    END IF;
    RETURN repo;
END $$;
