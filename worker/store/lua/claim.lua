#!lua flags=allow-oom
-- Makes the caller the one who repairs a campaign, with an empty draft. Counting goes on.
-- Includes:  clock, guard
-- Keys:      the campaign's, then those of its draft
-- Arguments: the new repairer, the repairer that was read ('' for none), and a version that is left
--            alone if it can be written to
-- Result:    1, or 0 if the repairer is no longer the one that was read, or no repair is needed

local server = server_id()
if (redis.call('HGET', CAMPAIGN, 'repairer') or '') ~= ARGV[2] then return 0 end
if not why_not_writable(ARGV[3], 0, now_ms(), server) then return 0 end
redis.call('HSET', CAMPAIGN, 'repairer', ARGV[1], 'claimed_on', server)
redis.call('HDEL', CAMPAIGN, 'hold_until')
redis.call('UNLINK', unpack(KEYS, CAMPAIGN_KEYS + 1))
return 1
