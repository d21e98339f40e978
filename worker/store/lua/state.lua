#!lua flags=no-writes
-- Reads parts of a campaign's state at one instant.
-- Includes:  clock
-- Keys:      the campaign's
-- Arguments: the names of the parts
-- Result:    {now, remembered decisions, {each measure's totals…}, ledger, recent, timeline, days,
--            cohorts, pairs}, where each of the last four is {the list of starts, each slice…}.
--            Large pairs have only their first slices.

local wanted = {}
for _, part in ipairs(ARGV) do wanted[part] = true end
wanted.recent = wanted.recent or wanted.timeline or wanted.days or wanted.cohorts or wanted.pairs
-- Pairs mean nothing without the values, which are in the ledger.
wanted.counts = wanted.counts or wanted.pairs

local totals = {}
for i, key in ipairs(TOTALS) do totals[i] = wanted.totals and redis.call('HGETALL', key) or {} end

local function read_table(name)
  local starts = wanted.recent and redis.call('HGET', TABLES, name)
  if not (starts and wanted[name]) then return {starts or ''} end
  local fields = {name}
  for start in string.gmatch(starts, '[-%d]+') do fields[#fields + 1] = name .. ':' .. start end
  return redis.call('HMGET', TABLES, unpack(fields))
end

-- Pairs can take many megabytes, and other clients would wait while all of that is copied.
local function read_some_pairs()
  local MOST_BYTES = 1000000
  local found, bytes = {wanted.recent and redis.call('HGET', TABLES, 'pairs') or ''}, 0
  for arm in string.gmatch(wanted.pairs and found[1] or '', '%d+') do
    found[#found + 1] = redis.call('HGET', TABLES, 'pairs:' .. arm)
    bytes = bytes + #found[#found]
    if bytes > MOST_BYTES then break end
  end
  return found
end

return {
  now_ms(),
  redis.call('HLEN', DECISIONS),
  totals,
  wanted.counts and redis.call('HGETALL', LEDGER) or {},
  wanted.recent and redis.call('HGETALL', RECENT) or {},
  read_table('timeline'),
  read_table('days'),
  read_table('cohorts'),
  read_some_pairs(),
}
