#!lua flags=allow-oom
-- Stops all counting for a campaign.
-- Includes:  clock, guard, claim
-- Keys:      the campaign's, then those of its draft
-- Arguments: the repairer, and for how many milliseconds workers are to hold its feedback back
-- Result:    1, or 0 if the claim is lost

if not is_repairer() then return 0 end
redis.call('HSETNX', CAMPAIGN, 'fence', '')
redis.call('HSET', CAMPAIGN, 'hold_until', whole(now_ms() + ARGV[2]))
return 1
