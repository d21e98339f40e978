#!lua
-- Stores decisions again that were forgotten, for dead letters that are about to be sent back.
-- Includes:  clock, guard
-- Keys:      the campaign's
-- Arguments: version, for how many milliseconds from now nothing is to be forgotten, then the
--            decisions' entry for the expiry list, if there are any, and for each its digest, the
--            decision, and the one that it may replace ('' for none)
-- Result:    1, or 0 if the campaign has changed or is in repair

local now = now_ms()
if why_not_writable(ARGV[1], 0, now, server_id()) or redis.call('HGET', CAMPAIGN, 'repairer') then return 0 end
redis.call('HSET', CAMPAIGN, 'remember_until', whole(now + ARGV[2]))
if ARGV[3] then redis.call('RPUSH', EXPIRY, ARGV[3]) end
for i = 4, #ARGV, 3 do
  if (redis.call('HGET', DECISIONS, ARGV[i]) or '') == ARGV[i + 2] then
    redis.call('HSET', DECISIONS, ARGV[i], ARGV[i + 1])
  end
end
return 1
