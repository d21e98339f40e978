#!lua flags=no-writes
-- Reads parts of a campaign's state at one instant.
-- Includes:  clock
-- Keys:      the campaign's
-- Arguments: the names of the parts, with 'bounded' to get only as many recent counts as one fold
--            takes; then, to get the totals of some arms only, '' and those arms
-- Result:    {now, remembered decisions, {each measure's totals…}, ledger, claims, recent, timeline,
--            days, cohorts, pairs}. Recent is {1 if there is more, field, amount…}, and each of the last four
--            is {the list of starts, each slice…}. Large tables have only their first slices.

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

-- Viewers are left out first, so that the timeline never lacks a show that the pairs have.
local function read_recent()
  local MOST_FIELDS, MOST_VIEWER_BYTES = 100000, 6000000
  local all = wanted.recent and redis.call('HGETALL', RECENT) or {}
  local found, count, viewer_bytes = {0}, 0, 0
  for _, of_viewers in ipairs({false, true}) do
    for i = 1, #all, 2 do
      if (string.byte(all[i]) >= MEASURES) == of_viewers then
        if wanted.bounded and (count >= MOST_FIELDS or viewer_bytes >= MOST_VIEWER_BYTES) then
          found[1] = 1
          return found
        end
        count, viewer_bytes = count + 1, viewer_bytes + (of_viewers and #all[i] or 0)
        found[2 * count], found[2 * count + 1] = all[i], all[i + 1]
      end
    end
  end
  return found
end

-- Tables can take many megabytes, and other clients would wait while all of that is copied.
local bytes = 0
local function read_table(name)
  local found = {wanted.recent and redis.call('HGET', TABLES, name) or ''}
  for start in string.gmatch(wanted[name] and found[1] or '', '[-%d]+') do
    if bytes > MOST_BYTES_PER_CALL then break end
    found[#found + 1] = redis.call('HGET', TABLES, name .. ':' .. start)
    bytes = bytes + #found[#found]
  end
  return found
end

return {
  now_ms(),
  redis.call('HLEN', DECISIONS),
  totals,
  wanted.counts and redis.call('HGETALL', LEDGER) or {},
  wanted.counts and redis.call('HGET', CAMPAIGN, 'claims') or '',
  read_recent(),
  read_table('timeline'),
  read_table('days'),
  read_table('cohorts'),
  read_table('pairs'),
}
