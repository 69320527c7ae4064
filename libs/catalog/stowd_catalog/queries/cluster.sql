-- name: cluster
SELECT id, epoch, token_key, admin_key_id FROM cluster;

-- name: found_cluster
WITH founded AS (
    INSERT INTO cluster (id, epoch, token_key, admin_key_id)
    VALUES (%(id)s, %(epoch)s, %(token_key)s, %(key_id)s)
    ON CONFLICT DO NOTHING RETURNING 1
), admin AS (
    INSERT INTO principals (name, admin) SELECT 'admin', true FROM founded RETURNING name
)
INSERT INTO keys (id, principal, secret) SELECT %(key_id)s, name, %(secret)s FROM admin;

-- name: key
SELECT k.secret, p.name, p.admin FROM keys AS k JOIN principals AS p ON p.name = k.principal
WHERE k.id = %(id)s;

-- name: gateway_report
SELECT gateway_report(%(name)s, %(round)s::bigint, split_ids(%(pins)s), split_ids(%(writing)s),
    split_ids(%(reservations)s), split_ids(%(suspects)s), %(volumes)s::jsonb);

-- name: record_downloads
WITH reported AS (
    SELECT * FROM unnest(split_ids(%(blobs)s), string_to_array(%(ages)s, ',')::float8[]) AS r (id, age)
), locked AS (
    SELECT b.id, r.age FROM (SELECT * FROM reported ORDER BY id) AS r
    CROSS JOIN LATERAL (SELECT id FROM blobs WHERE id = r.id FOR NO KEY UPDATE) AS b
)
UPDATE blobs SET downloaded = greatest(downloaded, now() - age * interval '1 second')
FROM locked WHERE blobs.id = locked.id;

-- name: gateway_leaves
DELETE FROM gateways WHERE name = %(name)s;

-- name: begin_round
-- Harmless at any time, so it needs no lease.
UPDATE cluster SET round = round + 1 RETURNING round;

-- name: gateways_behind
SELECT name, seen > now() - %(silence)s FROM gateways WHERE round < %(round)s::bigint;

-- name: copies_being_written
-- A silent gateway's are left out. Should it commit one after all, a fence refuses that.
SELECT coalesce(string_agg(id, ''), '') FROM gateways, unnest(writing) AS id WHERE seen > now() - %(silence)s;
