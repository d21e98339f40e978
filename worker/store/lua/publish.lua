#!lua flags=allow-oom
-- Stores what a learner has to say of a campaign, unless that has been deleted since.
-- Keys:      the campaign's definition, and its plan
-- Arguments: the generation, then fields of the plan's hash with their values

local DEFINITION, PLAN = KEYS[1], KEYS[2]
local version = redis.call('HGET', DEFINITION, 'version') or ''
if string.match(version, '^%d+') ~= ARGV[1] then return end
if redis.call('HGET', PLAN, 'generation') ~= ARGV[1] then redis.call('UNLINK', PLAN) end
redis.call('HSET', PLAN, 'generation', unpack(ARGV))
