-- name: repository_claims
SELECT id, format, pool_id FROM repositories WHERE name = %(name)s;

-- name: repositories
SELECT r.id, r.name, r.format, r.description, r.read_only, p.name AS pool, r.created,
    r.entries, r.live_bytes, r.upload_bytes, r.retired_bytes
FROM repositories AS r JOIN pools AS p ON p.id = r.pool_id
WHERE r.name BETWEEN %(first)s AND %(last)s ORDER BY r.name;

-- name: create_repository
INSERT INTO repositories (name, format, description, pool_id)
SELECT %(name)s, %(format)s, %(description)s, id FROM pools WHERE name = 'default'
ON CONFLICT (name) DO NOTHING RETURNING id;

-- name: set_repository
UPDATE repositories
SET description = coalesce(%(description)s, description), read_only = coalesce(%(read_only)s, read_only)
WHERE name = %(name)s;

-- name: empty_repository
SELECT empty_repository(%(repository)s, %(most)s::integer);

-- name: delete_repository
SELECT delete_repository(%(repository)s);
