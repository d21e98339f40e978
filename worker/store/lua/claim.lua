#!lua flags=allow-oom
-- Makes the caller the one who repairs a campaign. Counting goes on.
-- Includes:  clock, guard, claim
-- Keys:      the campaign's, then those of its draft
-- Arguments: the new repairer, one whose claim may be taken over, and a version that is left alone
--            if it can be written to ('' for a rebuild)
-- Result:    1; 0 if someone else has a claim, or no repair is needed; or 'retrying'

local now, server = now_ms(), server_id()
local repairer, claimed_on, remember_until = unpack(redis.call('HMGET', CAMPAIGN, 'repairer', 'claimed_on', 'remember_until'))
if repairer and repairer ~= ARGV[2] and claimed_on == server then return 0 end
if not why_not_writable(ARGV[3], 0, now, server) then return 0 end
-- A rebuild would drop the decisions that were brought back for dead letters not yet sent.
if ARGV[3] == '' and now < tonumber(remember_until or 0) then return 'retrying' end
end_claim()
redis.call('HSET', CAMPAIGN, 'repairer', ARGV[1], 'claimed_on', server)
return 1
