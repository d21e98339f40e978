#!lua flags=allow-oom
-- Turns format v1's set of campaign names into a hash of those that have yet to be migrated.
-- Version 0.1.0 cannot use a hash there, so its workers exit and its commands create nothing.
-- Keys:      v1's names
-- Result:    {name, 1…}, with one empty name that keeps the hash in being

local names = redis.pcall('SMEMBERS', KEYS[1])
if not names.err then
  redis.call('DEL', KEYS[1])
  redis.call('HSET', KEYS[1], '', 1)
  for _, name in ipairs(names) do redis.call('HSET', KEYS[1], name, 1) end
end
return redis.call('HGETALL', KEYS[1])
