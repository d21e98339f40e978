#!lua flags=allow-oom
-- Ends a repair: puts its draft in place, and lets counting go on.
-- Includes:  clock, guard, digests
-- Keys:      the campaign's, then those of its draft
-- Arguments: the owner, then what the draft holds: 'nothing', the tally and the 'changed' decisions,
--            or 'everything'
-- Result:    1, or 0 if the fence is lost, or Redis has restarted since it was set

local server = server_id()
local fence = redis.call('HMGET', CAMPAIGN, 'fence', 'fenced_on')
if fence[1] ~= ARGV[1] or fence[2] ~= server then return 0 end

local draft = {}
for i = 1, CAMPAIGN_KEYS do draft[KEYS[i]] = KEYS[i + CAMPAIGN_KEYS] end

local function replace(...)
  for _, key in ipairs({...}) do
    redis.call('UNLINK', key)
    if redis.call('EXISTS', draft[key]) == 1 then redis.call('RENAME', draft[key], key) end
  end
end

if ARGV[2] ~= 'nothing' then replace(LEDGER, RECENT, TABLES, unpack(TOTALS)) end
if ARGV[2] == 'everything' then replace(DECISIONS, EXPIRY) end
-- A failover changes few decisions among millions, so those are merged and the rest not touched.
while ARGV[2] == 'changed' do
  local chunk = redis.call('LPOP', draft[EXPIRY])
  if not chunk then break end
  local digests, writes = digests_in(chunk, CHUNK_HEAD_BYTES), {}
  for i, stored in ipairs(redis.call('HMGET', draft[DECISIONS], unpack(digests))) do
    writes[2 * i - 1], writes[2 * i] = digests[i], stored
  end
  redis.call('HSET', DECISIONS, unpack(writes))
  redis.call('RPUSH', EXPIRY, chunk)
end
redis.call('UNLINK', draft[DECISIONS])

redis.call('HSET', LEDGER, 'server', server, 'written_at', whole(now_ms()))
redis.call('HDEL', CAMPAIGN, 'fence', 'fenced_on')
return 1
