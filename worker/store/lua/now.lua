#!lua flags=no-writes
-- Reads the clock.
-- Includes:  clock
-- Keys:      any, which picks the shard
-- Result:    now

return now_ms()
