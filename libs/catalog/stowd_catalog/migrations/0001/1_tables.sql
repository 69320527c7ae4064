-- Ids are 16 bytes that start with their time (stowd_common.ids). Names are UTF-8 kept as bytea,
-- which orders them as S3 does under any locale.
--
-- Tables that every upload writes have no foreign keys, since each would cost a lookup and a row
-- lock per upload. The functions beside this file keep their references true.

CREATE TABLE cluster (
    id bytea PRIMARY KEY,
    -- Tokens and leases of another epoch are void.
    epoch bytea NOT NULL,
    -- Sealed under the cluster key, as all secrets here are.
    token_key bytea NOT NULL,
    admin_key_id text NOT NULL
);
CREATE UNIQUE INDEX cluster_has_one_row ON cluster ((true));

CREATE TABLE principals (
    name text PRIMARY KEY,
    admin boolean NOT NULL
);

CREATE TABLE keys (
    id text PRIMARY KEY,
    principal text NOT NULL REFERENCES principals,
    secret bytea NOT NULL,
    created timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE pools (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE
);
INSERT INTO pools (name) VALUES ('default');

CREATE TABLE volumes (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    node text NOT NULL,
    path bytea NOT NULL,
    -- What its marker must say.
    identity bytea NOT NULL UNIQUE,
    pool_id integer NOT NULL REFERENCES pools
);

-- The row's lock is the repository's gate: whoever changes its entries, parts or counts holds it.
CREATE TABLE repositories (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    format text NOT NULL,
    pool_id integer NOT NULL REFERENCES pools,
    description text NOT NULL,
    read_only boolean NOT NULL DEFAULT false,
    created timestamptz NOT NULL DEFAULT now(),
    -- The number of its latest change.
    head bigint NOT NULL DEFAULT 0,
    entries bigint NOT NULL DEFAULT 0,
    live_bytes bigint NOT NULL DEFAULT 0,
    upload_bytes bigint NOT NULL DEFAULT 0,
    retired_bytes bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);

-- Only what a name means now, so that no history lies in the way of a read or a listing.
CREATE TABLE entries (
    repository_id bigint NOT NULL,
    -- The number of the change that published it.
    version bigint NOT NULL,
    size bigint NOT NULL,
    -- Whole seconds, as HTTP has them.
    modified timestamptz NOT NULL,
    name bytea NOT NULL,
    etag text NOT NULL,
    blob_id bytea NOT NULL,
    metadata json NOT NULL,
    PRIMARY KEY (repository_id, name)
);

-- Every blob has exactly one owner: a row of entries, of parts or of retired. A copy is a new blob
-- whose extents point to the same runs, so nothing counts references.
CREATE TABLE blobs (
    repository_id bigint NOT NULL,
    size bigint NOT NULL,
    id bytea PRIMARY KEY,
    sha256 bytea
);

-- The blob's bytes from stop - length up to stop lie `skip` bytes into a run of a segment.
CREATE TABLE extents (
    stop bigint NOT NULL,
    length integer NOT NULL,
    skip integer NOT NULL,
    run_offset integer NOT NULL,
    run_size integer NOT NULL,
    blob_id bytea NOT NULL,
    segment_id bytea NOT NULL,
    PRIMARY KEY (blob_id, stop)
);
CREATE INDEX extents_by_segment ON extents (segment_id);

CREATE TABLE segments (
    -- Where it was uploaded. Copies of its blobs may belong to other repositories.
    repository_id bigint NOT NULL,
    size integer NOT NULL,
    id bytea PRIMARY KEY
);

CREATE TABLE copies (
    volume_id integer NOT NULL,
    id bytea PRIMARY KEY,
    segment_id bytea NOT NULL
);
CREATE INDEX copies_by_segment ON copies (segment_id);

CREATE TABLE uploads (
    repository_id bigint NOT NULL,
    created timestamptz NOT NULL DEFAULT now(),
    -- When its last part came.
    touched timestamptz NOT NULL DEFAULT now(),
    id bytea PRIMARY KEY,
    name bytea NOT NULL,
    metadata json NOT NULL
);
CREATE INDEX uploads_by_name ON uploads (repository_id, name, id);

CREATE TABLE parts (
    size bigint NOT NULL,
    modified timestamptz NOT NULL,
    number integer NOT NULL,
    upload_id bytea NOT NULL,
    etag text NOT NULL,
    blob_id bytea NOT NULL,
    metadata json NOT NULL,
    PRIMARY KEY (upload_id, number)
);

-- Blobs that nothing refers to. One that was an entry keeps what is needed to publish it again.
CREATE TABLE retired (
    repository_id bigint NOT NULL,
    retired_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- Its share of the repository's retired_bytes.
    charge bigint NOT NULL,
    blob_id bytea PRIMARY KEY,
    name bytea,
    etag text,
    metadata json
);

-- The change feed: each repository's changes, numbered without gaps.
CREATE TABLE changes (
    repository_id bigint NOT NULL,
    number bigint NOT NULL,
    at timestamptz NOT NULL,
    deleted boolean NOT NULL,
    name bytea NOT NULL,
    PRIMARY KEY (repository_id, number)
);

-- Recent batches, so that one that is sent again gets its first answer.
CREATE TABLE commits (
    modified timestamptz NOT NULL,
    replays integer NOT NULL DEFAULT 0,
    id bytea PRIMARY KEY,
    verdicts text[] NOT NULL
);

CREATE TABLE jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind text NOT NULL,
    arguments jsonb NOT NULL DEFAULT '{}',
    state text NOT NULL DEFAULT 'queued' CHECK (state IN ('queued', 'running', 'done')),
    -- When a worker may take it: for a running job, the end of its lease.
    due timestamptz NOT NULL DEFAULT now(),
    -- Set for a job that is queued again this long after each run.
    every interval,
    -- Goes up with every claim, which fences the former holder.
    generation bigint NOT NULL DEFAULT 0,
    -- Claims since its last success.
    attempts integer NOT NULL DEFAULT 0,
    worker text,
    error text,
    created timestamptz NOT NULL DEFAULT now(),
    finished timestamptz
);
CREATE INDEX jobs_by_due ON jobs (due) WHERE state IN ('queued', 'running');
CREATE UNIQUE INDEX jobs_recur_once ON jobs (kind) WHERE every IS NOT NULL;
