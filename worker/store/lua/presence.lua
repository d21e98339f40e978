#!lua flags=no-writes
-- Reads the workers' beats, with the clock that they were taken by.
-- Includes:  clock
-- Keys:      the hash of workers
-- Result:    {now, {id, time of its last beat, …}}

return {now_ms(), redis.call('HGETALL', KEYS[1])}
