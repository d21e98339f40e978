#!lua flags=allow-oom
-- Goes on with a merge of decisions that release.lua has begun, if there is one.
-- Includes:  guard, claim, digests, merge
-- Keys:      the campaign's, then those of its draft
-- Arguments: the repairer
-- Result:    'ok' once it is over, else 'merging'; or 0 if the claim is lost

if not is_repairer() then return 0 end
return (not redis.call('HGET', CAMPAIGN, 'merging') or merge_some()) and 'ok' or 'merging'
