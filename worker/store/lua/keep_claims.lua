#!lua
-- Stores what a verdict has proven, unless it was worked out from what has changed since.
-- Keys:      the campaign's
-- Arguments: the version of the definition, the claims that were read, and the new ones

local version, claims = unpack(redis.call('HMGET', CAMPAIGN, 'version', 'claims'))
if version == ARGV[1] and (claims or '{}') == ARGV[2] then redis.call('HSET', CAMPAIGN, 'claims', ARGV[3]) end
