#!lua flags=no-writes
-- Reads the workers' beats or their reasons for waiting, with the clock that they were taken by.
-- Includes:  clock
-- Keys:      the hash of workers, or that of waiting workers
-- Result:    {now, {id, its last beat or note, …}}

return {now_ms(), redis.call('HGETALL', KEYS[1])}
