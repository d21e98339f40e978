#!lua flags=allow-oom
-- Ends a repair: puts its draft in place, and lets counting go on.
-- Includes:  clock, guard, claim, digests
-- Keys:      the campaign's, then those of its draft
-- Arguments: the repairer, then what the draft holds: 'nothing', the tally and the 'changed'
--            decisions, or 'everything'
-- Result:    'ok'; 'late' if workers no longer hold feedback back; or 0 if the claim is lost

if not is_repairer() then return 0 end

local draft = {}
for i = 1, CAMPAIGN_KEYS do draft[KEYS[i]] = KEYS[i + CAMPAIGN_KEYS] end

local now = now_ms()
if now >= tonumber(redis.call('HGET', CAMPAIGN, 'hold_until') or 0) then
  -- By the next try, some of these periods will have merged.
  redis.call('UNLINK', draft[TABLES])
  return 'late'
end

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

redis.call('HSET', LEDGER, 'server', server_id(), 'written_at', whole(now))
redis.call('HDEL', CAMPAIGN, 'fence')
end_claim()
return 'ok'
