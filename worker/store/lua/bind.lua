#!lua flags=allow-oom
-- Binds a namespace to its topics and group, even when Redis is full.
-- Keys:      the binding
-- Arguments: the new binding, and 1 to replace one that exists
-- Result:    the binding that now holds

local bound = redis.call('HGET', KEYS[1], 'json')
if bound and ARGV[2] ~= '1' then return bound end
redis.call('HSET', KEYS[1], 'json', ARGV[1])
return ARGV[1]
