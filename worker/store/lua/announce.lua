#!lua flags=allow-oom
-- Adds a campaign to the ring of those that have a new plan.
-- Keys:      the ring
-- Arguments: the campaign's name

local count = redis.call('HINCRBY', KEYS[1], 'count', 1)
redis.call('HSET', KEYS[1], count % MOST_IDS_PER_CALL, ARGV[1])
