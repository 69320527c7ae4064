-- name: node_volumes
SELECT v.id, v.name, v.path, v.identity, v.pool_id, p.copies, v.state = 'read-only', v.reserve_bytes,
    v.reserve_inodes
FROM volumes AS v JOIN pools AS p ON p.id = v.pool_id
WHERE v.node = %(node)s AND v.state <> 'removed' ORDER BY v.id;

-- name: volumes
-- A report that no gateway keeps fresh says nothing.
SELECT v.id, v.name, v.node, v.path, v.identity, p.name, v.state, v.reserve_bytes, v.reserve_inodes, v.alert,
    r.trouble, r.has_room, r.total_bytes, r.free_bytes, r.free_inodes
FROM volumes AS v JOIN pools AS p ON p.id = v.pool_id
LEFT JOIN volume_reports AS r ON r.volume_id = v.id AND r.reported > now() - interval '10 seconds'
ORDER BY v.name;

-- name: scan_volume_usage
SELECT c.volume_id, count(*), sum(s.size) FROM copies AS c JOIN segments AS s ON s.id = c.segment_id
WHERE c.volume_id = ANY (%(volumes)s::integer[]) GROUP BY 1;

-- name: add_volume
-- Also brings back one that was removed.
INSERT INTO volumes (name, node, path, identity, pool_id)
SELECT %(name)s, %(node)s, %(path)s, %(identity)s, id FROM pools
WHERE name = 'default' AND NOT EXISTS (SELECT FROM volumes WHERE name = %(name)s AND identity <> %(identity)s)
ON CONFLICT (identity) DO UPDATE
SET name = excluded.name, node = excluded.node, path = excluded.path, state = 'writable',
    in_data_directory = false
WHERE volumes.state = 'removed'
RETURNING id;

-- name: follow_data_directory
UPDATE volumes SET node = %(node)s, path = %(path)s, in_data_directory = true
WHERE identity = %(identity)s AND (in_data_directory OR path = %(path)s);

-- name: ever_had_volume
SELECT pg_sequence_last_value(pg_get_serial_sequence('volumes', 'id')) IS NOT NULL;

-- name: set_volume
UPDATE volumes
SET state = coalesce(%(state)s, state), path = coalesce(%(path)s::bytea, path),
    in_data_directory = in_data_directory AND path = coalesce(%(path)s::bytea, path),
    reserve_bytes = coalesce(%(reserve_bytes)s::bigint, reserve_bytes),
    reserve_inodes = coalesce(%(reserve_inodes)s::bigint, reserve_inodes)
WHERE id = %(volume)s::integer AND state <> 'removed';

-- name: remove_volume
SELECT remove_volume(%(volume)s::integer, %(force)s);

-- name: set_volume_alert
UPDATE volumes SET alert = %(alert)s
WHERE id = (SELECT %(volume)s::integer FROM hold_job(%(job)s, %(generation)s, %(epoch)s));

-- name: pools
SELECT name, copies, (SELECT count(*) FROM volumes WHERE pool_id = pools.id AND state = 'writable')
FROM pools ORDER BY name;

-- name: set_pool
UPDATE pools SET copies = %(copies)s WHERE name = %(name)s;
