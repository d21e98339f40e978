#!lua flags=allow-oom
-- Writes for a repair, only while the caller still has the claim.
-- Includes:  guard, claim, commands
-- Keys:      the campaign's, then those of its draft
-- Arguments: the repairer, then the commands
-- Result:    1, or 0 if the claim is lost

if not is_repairer() then return 0 end
run_commands(ARGV[2])
return 1
