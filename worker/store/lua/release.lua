#!lua flags=allow-oom
-- Ends a repair: puts its draft in place, and lets counting go on.
-- Includes:  clock, guard, claim, digests, merge
-- Keys:      the campaign's, then those of its draft
-- Arguments: the repairer, then what the draft holds: 'nothing', the tally and the 'changed'
--            decisions, or 'everything'
-- Result:    'ok'; 'late' if workers no longer hold feedback back; 'merging' if the tally is in place,
--            but the fence stays until merge.lua has moved the decisions; or 0 if the claim is lost

if not is_repairer() then return 0 end

local now = now_ms()
if now >= tonumber(redis.call('HGET', CAMPAIGN, 'hold_until') or 0) then return 'late' end

local function replace(...)
  for _, key in ipairs({...}) do
    redis.call('UNLINK', key)
    if redis.call('EXISTS', draft[key]) == 1 then redis.call('RENAME', draft[key], key) end
  end
end

if ARGV[2] ~= 'nothing' then replace(LEDGER, TABLES, unpack(TOTALS)) end
-- A draft that adds to the campaign's tally began with its tables, and not with its recent counts.
if ARGV[2] == 'everything' then replace(RECENT, DECISIONS, EXPIRY, LINGERING) end
redis.call('HSET', LEDGER, 'server', server_id(), 'written_at', whole(now))
-- A failover changes few decisions among millions, so those are merged and the rest not touched.
if ARGV[2] == 'changed' and not merge_some() then return 'merging' end

redis.call('HDEL', CAMPAIGN, 'fence')
end_claim()
return 'ok'
