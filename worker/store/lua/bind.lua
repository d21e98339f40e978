#!lua flags=allow-oom
-- Sets a field of a namespace's binding, even when Redis is full.
-- Keys:      the binding
-- Arguments: the field, its new value, and 1 to replace one that exists
-- Result:    the value that now holds

local bound = redis.call('HGET', KEYS[1], ARGV[1])
if bound and ARGV[3] ~= '1' then return bound end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
return ARGV[2]
