#!lua flags=allow-oom
-- Writes for a repair, only while the caller still owns the fence.
-- Includes:  commands
-- Keys:      the campaign's, then those of its draft
-- Arguments: the owner, then the commands
-- Result:    1, or 0 if the fence is lost

if redis.call('HGET', CAMPAIGN, 'fence') ~= ARGV[1] then return 0 end
run_commands(2)
return 1
