#!lua flags=allow-oom
-- Stores a folded timeline and days, and takes what they now include out of the recent counts.
-- Includes:  clock, guard
-- Keys:      the campaign's
-- Arguments: version, the fold id that was read, a new fold id, timeline, days, baselines, then
--            each recent field that was folded and its value
-- Result:    1, or 0 if another fold or a repair came first

if why_not_writable(ARGV[1], 0, now_ms(), server_id()) then return 0 end
if (redis.call('HGET', LEDGER, 'fold') or '') ~= ARGV[2] then return 0 end

redis.call('HSET', TABLES, 'timeline', ARGV[4], 'days', ARGV[5])
redis.call('HSET', LEDGER, 'fold', ARGV[3], 'baselines', ARGV[6])
for i = 7, #ARGV, 2 do
  -- Subtracting keeps whatever was counted since the read.
  if redis.call('HINCRBY', RECENT, ARGV[i], whole(0 - ARGV[i + 1])) == 0 then
    redis.call('HDEL', RECENT, ARGV[i])
  end
end
return 1
