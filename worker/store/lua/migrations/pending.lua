#!lua flags=no-writes
-- Tells whether any campaign is still in an earlier format.
-- Keys:      that format's names, before or after lock_names.lua has turned them into a hash
-- Result:    1 or 0

local fields = redis.pcall('HLEN', KEYS[1])
return (type(fields) ~= 'number' or fields > 1) and 1 or 0
