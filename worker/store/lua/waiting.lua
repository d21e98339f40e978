#!lua flags=allow-oom
-- Notes why a worker waits. A full Redis takes this too, since that is one of the reasons.
-- Includes:  clock
-- Keys:      the hash of waiting workers
-- Arguments: the worker's id, its reason, and how long a note lasts
-- Result:    1

local WAITING, now = KEYS[1], now_ms()
-- A worker that was killed never takes its note back.
local notes = redis.call('HGETALL', WAITING)
for i = 1, #notes, 2 do
  if now - string.match(notes[i + 1], '^%d+') > tonumber(ARGV[3]) then redis.call('HDEL', WAITING, notes[i]) end
end
redis.call('HSET', WAITING, ARGV[1], whole(now) .. ' ' .. ARGV[2])
return 1
