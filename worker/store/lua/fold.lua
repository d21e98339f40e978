#!lua flags=allow-oom
-- Stores the slices that a fold has changed, and takes what they gained out of the recent counts.
-- Includes:  clock, guard, commands
-- Keys:      the campaign's
-- Arguments: version, the fold id that was read, a new fold id, baselines, the second that it is
--            folded as of; a count, and as many values: each recent field that was folded and the
--            negative of its amount; then the commands that write the tables and drop the delays of
--            removed arms
-- Result:    1, or 0 if another fold or a repair came first

if why_not_writable(ARGV[1], 0, now_ms(), server_id()) then return 0 end
if (redis.call('HGET', LEDGER, 'fold') or '') ~= ARGV[2] then return 0 end

local last_recent = 6 + ARGV[6]
run_commands(last_recent + 1)
redis.call('HSET', LEDGER, 'fold', ARGV[3], 'baselines', ARGV[4], 'folded_at', ARGV[5])
for i = 7, last_recent, 2 do
  -- Subtracting keeps whatever was counted since the read.
  if redis.call('HINCRBY', RECENT, ARGV[i], ARGV[i + 1]) == 0 then
    redis.call('HDEL', RECENT, ARGV[i])
  end
end
return 1
