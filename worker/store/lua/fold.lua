#!lua flags=allow-oom
-- Stores the slices that a fold has changed, and takes what they gained out of the recent counts.
-- Includes:  clock, guard, commands
-- Keys:      the campaign's, then the one with the slices that the fold has set aside
-- Arguments: version, the fold id that was read, a new fold id, baselines, the second that it is
--            folded as of; then in MessagePack: {the recent fields that were folded, the negatives of
--            their amounts}, the names of the slices that are set aside, and the commands that write
--            the others and drop the delays of removed arms
-- Result:    1, or 0 if another fold or a repair came first

local FOLDING, set_aside = KEYS[CAMPAIGN_KEYS + 1], cmsgpack.unpack(ARGV[7])
local is_ours = redis.call('HGET', FOLDING, 'fold') == ARGV[3]
if #set_aside > 0 and not is_ours then return 0 end
if why_not_writable(ARGV[1], 0, now_ms(), server_id()) or (redis.call('HGET', LEDGER, 'fold') or '') ~= ARGV[2] then
  if is_ours then redis.call('UNLINK', FOLDING) end
  return 0
end

for _, field in ipairs(set_aside) do
  redis.call('HSET', TABLES, field, redis.call('HGET', FOLDING, field))
  redis.call('HDEL', FOLDING, field)
end
-- A fold that was interrupted may have left slices there too.
redis.call('UNLINK', FOLDING)
run_commands(ARGV[8])
redis.call('HSET', LEDGER, 'fold', ARGV[3], 'baselines', ARGV[4], 'folded_at', ARGV[5])

local fields, negatives = unpack((cmsgpack.unpack(ARGV[6])))
for i, field in ipairs(fields) do
  -- Subtracting keeps whatever was counted since the read.
  if redis.call('HINCRBY', RECENT, field, negatives[i]) == 0 then redis.call('HDEL', RECENT, field) end
end
return 1
