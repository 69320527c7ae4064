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

-- name: node_volumes
SELECT id, name, path, identity, pool_id FROM volumes WHERE node = %(node)s ORDER BY id;

-- name: add_volume
INSERT INTO volumes (name, node, path, identity, pool_id)
SELECT %(name)s, %(node)s, %(path)s, %(identity)s, id FROM pools WHERE name = 'default';

-- name: move_volume
UPDATE volumes SET node = %(node)s, path = %(path)s WHERE identity = %(identity)s RETURNING id;

-- name: any_volume
SELECT EXISTS (SELECT FROM volumes);
