#!lua flags=no-writes
-- Reads parts of a campaign's state at one instant.
-- Includes:  clock
-- Keys:      the campaign's
-- Arguments: the names of the parts
-- Result:    {now, remembered decisions, {each measure's totals…}, ledger, recent, timeline, days},
--            where each of the last two is {the list of starts, each period…}

local wanted = {}
for _, part in ipairs(ARGV) do wanted[part] = true end
wanted.recent = wanted.recent or wanted.timeline or wanted.days

local totals = {}
for i, key in ipairs(TOTALS) do totals[i] = wanted.totals and redis.call('HGETALL', key) or {} end

local function read_table(name)
  local starts = wanted.recent and redis.call('HGET', TABLES, name)
  if not (starts and wanted[name]) then return {starts or ''} end
  local fields = {name}
  for start in string.gmatch(starts, '[-%d]+') do fields[#fields + 1] = name .. ':' .. start end
  return redis.call('HMGET', TABLES, unpack(fields))
end

return {
  now_ms(),
  redis.call('HLEN', DECISIONS),
  totals,
  wanted.counts and redis.call('HGETALL', LEDGER) or {},
  wanted.recent and redis.call('HGETALL', RECENT) or {},
  read_table('timeline'),
  read_table('days'),
}
