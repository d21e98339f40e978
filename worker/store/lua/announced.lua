#!lua flags=no-writes
-- Reads the ring of campaigns that have a new plan.
-- Keys:      the ring
-- Arguments: the count that the caller last got, or -1
-- Result:    {the count, the names since then}, without the names if the ring no longer has them all

local count, since, names = tonumber(redis.call('HGET', KEYS[1], 'count') or 0), tonumber(ARGV[1]), {}
if since < 0 or count < since or count - since > MOST_IDS_PER_CALL then return {count} end
for n = since + 1, count do names[#names + 1] = redis.call('HGET', KEYS[1], n % MOST_IDS_PER_CALL) or '' end
return {count, names}
