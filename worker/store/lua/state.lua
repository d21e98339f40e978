#!lua flags=no-writes
-- Reads parts of a campaign's state at one instant.
-- Includes:  clock
-- Keys:      the campaign's
-- Arguments: the names of the parts
-- Result:    {now, remembered decisions, {each measure's totals…}, ledger, recent, timeline, days}

local wanted = {}
for _, part in ipairs(ARGV) do wanted[part] = true end

local totals = {}
for i, key in ipairs(TOTALS) do totals[i] = wanted.totals and redis.call('HGETALL', key) or {} end

return {
  now_ms(),
  redis.call('HLEN', DECISIONS),
  totals,
  wanted.counts and redis.call('HGETALL', LEDGER) or {},
  (wanted.timeline or wanted.days) and redis.call('HGETALL', RECENT) or {},
  wanted.timeline and redis.call('HGET', TABLES, 'timeline') or '',
  wanted.days and redis.call('HGET', TABLES, 'days') or '',
}
