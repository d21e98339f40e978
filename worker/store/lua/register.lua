#!lua flags=allow-oom
-- Adds a name to the set of campaigns, even when Redis is full, so that repairs can go on.
-- Keys:      the set of names
-- Arguments: the name
-- Result:    1

redis.call('SADD', KEYS[1], ARGV[1])
return 1
