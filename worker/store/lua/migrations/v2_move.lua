#!lua flags=allow-oom
-- Renames a campaign's keys from v2 to v3 in one step, and locks version 0.2.0 out of it.
-- Keys:      pairs of an old key and its new name, the definition's first
-- Result:    {1 if this call has moved it, 1 if the campaign exists}

local OLD, NEW = KEYS[1], KEYS[2]
local is_old = type(redis.pcall('HGET', OLD, 'definition')) == 'string'
local is_ours = is_old and redis.call('EXISTS', NEW) == 0
if is_old then
  for i = 1, #KEYS, 2 do
    if is_ours and redis.call('EXISTS', KEYS[i]) == 1 then redis.call('RENAME', KEYS[i], KEYS[i + 1]) end
    redis.call('UNLINK', KEYS[i])
  end
  redis.call('SADD', OLD, 'locked')
end
return {is_ours and 1 or 0, redis.call('EXISTS', NEW)}
