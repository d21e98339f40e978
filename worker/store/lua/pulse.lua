#!lua flags=no-writes
-- Reads what tells a learner whether a campaign needs a fold or a fit.
-- Includes:  clock
-- Keys:      the campaign's, then its plan
-- Arguments: the time of the last write that the caller knows of
-- Result:    {now, version, the time of the last write, its shows, clicks and conversions or 0 if that
--            time is the caller's, counts that await a fold, the milliseconds that the last plan took}

local version, fence = unpack(redis.call('HMGET', CAMPAIGN, 'version', 'fence'))
local written_at, events = redis.call('HGET', LEDGER, 'written_at') or '0', 0
for _, key in ipairs(written_at ~= ARGV[1] and {SHOWN, CLICKS, CONVERSIONS} or {}) do
  for _, amount in ipairs(redis.call('HVALS', key)) do events = events + (tonumber(amount) or 0) end
end
-- A campaign in repair takes no fold.
local unfolded = fence and 0 or redis.call('HLEN', RECENT) + (redis.call('HGET', RECENT, UNFOLDED_VIEWERS) or 0)
local took = redis.call('HGET', KEYS[CAMPAIGN_KEYS + 1], 'took_ms') or 0
return {now_ms(), version or '', tonumber(written_at), events, unfolded, tonumber(took)}
