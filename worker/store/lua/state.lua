#!lua flags=no-writes
-- Reads parts of a campaign's state at one instant.
-- Includes:  clock
-- Keys:      the campaign's
-- Arguments: the names of the parts; then, to get the totals of some arms only, '' and those arms
-- Result:    {now, remembered decisions, {each measure's totals…}, ledger, recent, timeline, days,
--            cohorts, pairs}, where each of the last four is {the list of starts, each slice…}.
--            Large pairs have only their first slices.

local wanted, arms = {}, nil
for i, part in ipairs(ARGV) do
  if part == '' then
    arms = {unpack(ARGV, i + 1)}
    break
  end
  wanted[part] = true
end
wanted.recent = wanted.recent or wanted.timeline or wanted.days or wanted.cohorts or wanted.pairs
-- Pairs mean nothing without the values, which are in the ledger.
wanted.counts = wanted.counts or wanted.pairs

local function read_totals(key)
  if not arms then return redis.call('HGETALL', key) end
  local found = {}
  for i, amount in ipairs(#arms > 0 and redis.call('HMGET', key, unpack(arms)) or {}) do
    found[2 * i - 1], found[2 * i] = arms[i], amount or 0
  end
  return found
end

local totals = {}
for i, key in ipairs(TOTALS) do totals[i] = wanted.totals and read_totals(key) or {} end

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
