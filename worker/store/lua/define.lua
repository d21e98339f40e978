#!lua flags=allow-oom
-- Writes a campaign's definition, unless someone else has changed it.
-- Includes:  clock, guard
-- Keys:      the campaign's, then those that lock earlier versions out
-- Arguments: the version that was read ('' for none), the new version, the definition, 1 if the
--            campaign starts from nothing, how many of the totals it uses, 1 if arms have just been
--            removed, then the arms that are not removed
-- Result:    1, or 0 if the version is no longer the one that was read

local version = redis.call('HGET', CAMPAIGN, 'version') or ''
if version == ARGV[2] and redis.call('HGET', CAMPAIGN, 'definition') == ARGV[3] then return 1 end
if version ~= ARGV[1] then return 0 end

for i = CAMPAIGN_KEYS + 1, #KEYS do redis.call('SADD', KEYS[i], 'locked') end
if ARGV[4] == '1' then
  redis.call('UNLINK', unpack(KEYS, 1, CAMPAIGN_KEYS))
  redis.call('HSET', LEDGER, 'server', server_id(), 'written_at', whole(now_ms()))
end
redis.call('HSET', CAMPAIGN, 'version', ARGV[2], 'definition', ARGV[3], 'defined_at', whole(now_ms()))
-- Only a campaign with recent counts is folded, and a fold is what frees a removed arm's memory.
if ARGV[6] == '1' then redis.call('HINCRBY', RECENT, 'removals', 1) end
for i = 7, #ARGV do
  for total = 1, tonumber(ARGV[5]) do redis.call('HSETNX', TOTALS[total], ARGV[i], 0) end
end
return 1
