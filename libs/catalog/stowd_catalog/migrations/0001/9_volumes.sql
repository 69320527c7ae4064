-- Takes a volume out of the configuration. One that holds copies needs `force`, and keeps its row.
CREATE FUNCTION remove_volume(volume integer, force boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Waits for every commit and job step that saw the volume in service.
    LOCK TABLE copies IN SHARE ROW EXCLUSIVE MODE;
    IF NOT EXISTS (SELECT FROM copies WHERE volume_id = volume AND state IN ('live', 'planned')) THEN
        DELETE FROM copies WHERE volume_id = volume;
        DELETE FROM volumes WHERE id = volume;
    ELSIF force THEN
        UPDATE volumes SET state = 'removed' WHERE id = volume;
    ELSE
        PERFORM fail('volume_not_empty');
    END IF;
END $$;
