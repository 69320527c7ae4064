-- name: schedule_job
INSERT INTO jobs (kind, every) VALUES (%(kind)s, %(every)s)
ON CONFLICT (kind) WHERE every IS NOT NULL DO UPDATE
SET every = excluded.every,
    due = CASE WHEN jobs.state = 'queued' THEN least(jobs.due, now() + excluded.every) ELSE jobs.due END;

-- name: claim_job
UPDATE jobs
SET state = 'running', due = clock_timestamp() + %(lease)s, generation = generation + 1,
    attempts = attempts + 1, worker = %(worker)s
WHERE id = (
    SELECT id FROM jobs
    WHERE state IN ('queued', 'running') AND due <= now() AND kind = ANY (%(kinds)s)
    ORDER BY due LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
)
RETURNING id, kind, arguments, generation, (SELECT epoch FROM cluster), attempts;

-- name: renew_job
UPDATE jobs SET due = clock_timestamp() + %(lease)s
WHERE id = (SELECT %(job)s::bigint FROM hold_job(%(job)s, %(generation)s, %(epoch)s));

-- name: finish_job
UPDATE jobs
SET state = CASE WHEN every IS NULL THEN 'done' ELSE 'queued' END, due = now() + coalesce(every, '0'),
    attempts = 0, error = NULL, finished = now()
WHERE id = (SELECT %(job)s::bigint FROM hold_job(%(job)s, %(generation)s, %(epoch)s));

-- name: requeue_job
UPDATE jobs SET state = 'queued', due = now() + %(delay)s, error = %(error)s
WHERE id = (SELECT %(job)s::bigint FROM hold_job(%(job)s, %(generation)s, %(epoch)s));

-- name: undigested_blob
SELECT repository_id, size FROM blobs WHERE id = %(blob)s AND sha256 IS NULL;

-- name: record_digest
UPDATE blobs SET sha256 = %(sha256)s
WHERE id = (SELECT %(blob)s::bytea FROM hold_job(%(job)s, %(generation)s, %(epoch)s));

-- name: expire_uploads
SELECT expire_uploads(%(abandoned_for)s, %(most)s) FROM hold_job(%(job)s, %(generation)s, %(epoch)s);

-- name: trim_history
SELECT trim_history(%(most)s) FROM hold_job(%(job)s, %(generation)s, %(epoch)s);
