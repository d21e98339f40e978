#!lua flags=allow-oom
-- Deletes a campaign, unless it has been created again since.
-- Keys:      the campaign's first, then all the others that it may have
-- Arguments: the newest generation to delete
-- Result:    1 if it is gone

local version = redis.call('HGET', CAMPAIGN, 'version')
if version and tonumber(string.match(version, '^%d+')) > tonumber(ARGV[1]) then return 0 end
redis.call('UNLINK', unpack(KEYS))
return 1
