#!lua flags=allow-oom
-- Stops all counting for a campaign, and makes the caller the one who repairs it.
-- Includes:  clock, guard
-- Keys:      the campaign's, then those of its draft
-- Arguments: the owner that was read ('' for none), the new owner, and a version that is left
--            alone if it can be written to
-- Result:    1, or 0 if the owner is no longer the one that was read, or no repair is needed

if (redis.call('HGET', CAMPAIGN, 'fence') or '') ~= ARGV[1] then return 0 end
if not why_not_writable(ARGV[3], 0, now_ms(), server_id()) then return 0 end
redis.call('HSET', CAMPAIGN, 'fence', ARGV[2], 'fenced_on', server_id())
redis.call('UNLINK', unpack(KEYS, CAMPAIGN_KEYS + 1))
return 1
