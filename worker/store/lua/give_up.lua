#!lua flags=allow-oom
-- Ends a repair without using its draft. A fence stays, since workers may have passed feedback over.
-- Includes:  guard, claim
-- Keys:      the campaign's, then those of its draft
-- Arguments: the repairer, and what an operator must do about it ('' for nothing)
-- Result:    1, or 0 if the claim is someone else's

if redis.call('HGET', CAMPAIGN, 'repairer') ~= ARGV[1] then return 0 end
if redis.call('HGET', CAMPAIGN, 'fence') then redis.call('HSET', CAMPAIGN, 'fence', ARGV[2]) end
end_claim()
return 1
