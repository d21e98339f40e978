#!lua flags=allow-oom
-- Notes that a process is alive and has published all that it stored, and elects a housekeeper.
-- Includes:  clock
-- Keys:      the hash of workers
-- Arguments: the process's id, how long a beat lasts, 1 if it would keep house
-- Result:    1 if it is the housekeeper

local WORKERS, now = KEYS[1], now_ms()
redis.call('HSET', WORKERS, ARGV[1], whole(now))
if ARGV[3] ~= '1' then return 0 end

local leader = redis.call('HGET', WORKERS, 'housekeeper')
local leader_beat = leader and redis.call('HGET', WORKERS, leader)
if leader ~= ARGV[1] and leader_beat and now - leader_beat < tonumber(ARGV[2]) then return 0 end

redis.call('HSET', WORKERS, 'housekeeper', ARGV[1])
-- Processes that were killed never leave, so those that are long silent are removed here.
local BEATS_MISSED = 10
local beats = redis.call('HGETALL', WORKERS)
for i = 1, #beats, 2 do
  if now - (tonumber(beats[i + 1]) or now) > BEATS_MISSED * ARGV[2] then redis.call('HDEL', WORKERS, beats[i]) end
end
return 1
