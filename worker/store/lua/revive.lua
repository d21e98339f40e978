#!lua
-- Stores decisions again that were forgotten, for dead letters that are about to be sent back.
-- Includes:  clock, guard
-- Keys:      the campaign's
-- Arguments: version, for how many milliseconds from now nothing is to be forgotten, then the
--            decisions' entry for the expiry list, if there are any, and each digest and decision
-- Result:    1, or 0 if the campaign has changed or is in repair

local now = now_ms()
if why_not_writable(ARGV[1], 0, now, server_id()) or redis.call('HGET', CAMPAIGN, 'repairer') then return 0 end
redis.call('HSET', CAMPAIGN, 'remember_until', whole(now + ARGV[2]))
if ARGV[3] then redis.call('RPUSH', EXPIRY, ARGV[3]) end
for i = 4, #ARGV, 2 do redis.call('HSETNX', DECISIONS, ARGV[i], ARGV[i + 1]) end
return 1
