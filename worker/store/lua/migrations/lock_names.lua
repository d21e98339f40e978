#!lua flags=allow-oom
-- Turns an earlier format's set of campaign names into a hash of those that have yet to be migrated.
-- The version that wrote it cannot use a hash there, so its workers exit and its commands create nothing.
-- Keys:      that format's names
-- Result:    {name, 1…}, with one empty name, since Redis would delete an empty hash

local fields = redis.pcall('HGETALL', KEYS[1])
if #fields > 0 then return fields end

local names = redis.call('SMEMBERS', KEYS[1])
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], '', 1)
for _, name in ipairs(names) do redis.call('HSET', KEYS[1], name, 1) end
return redis.call('HGETALL', KEYS[1])
