#!lua flags=allow-oom
-- Counts clicks and takes back shows. worker/repair/rules.py states the same rules for recounts.
-- Keys:      the campaign's
-- Arguments: version, seen, topic id, signals
-- Result:    {obstacle}, or {'ok', now, {outcome, how many, …}}

local blocked, now = obstacle(ARGV[1], ARGV[2])
if blocked then return {blocked} end

local CLICK, SKIPPED, SIGNAL_BYTES = 0, 2, 50
local topic_id, signals = ARGV[3], ARGV[4]

-- Sums are gathered first and written once, since many clicks share an arm and a second.
local outcomes, delays, counts, applied, latest = {}, {}, {}, {}, 0
local function tally(outcome)
  outcomes[outcome] = (outcomes[outcome] or 0) + 1
end

-- The bins start at 0, 1, 1.5, 2, 3, 4, 6… seconds.
local function delay_bin(ms)
  if ms < 1000 then return 0 end
  local fraction, exponent = math.frexp(math.floor(ms / 500))
  return 2 * exponent - (fraction < 0.75 and 3 or 2)
end

local function add_delay(bin, amount)
  delays[bin] = (delays[bin] or 0) + amount
end

local function unmatched(digest, kind, appended)
  if kind == CLICK then tally('unmatched') end
  -- Its impression may still be on its way. The cap keeps a wild time from staying for ever.
  local score = math.min(appended, now + EARLY_FEEDBACK_MS)
  redis.call('ZADD', EARLY, 'GT', whole(score), digest .. string.char(kind))
end

local function apply(digest, kind, appended, happened, first_appended)
  local stored = redis.call('HGET', DECISIONS, digest)
  if not stored then return unmatched(digest, kind, appended) end
  local flags, arm, _, decided_at, window, lead, segment = struct.unpack(STORED, stored)
  if kind == CLICK and appended > feedback_until(decided_at, window) then tally('after_grace') end
  -- Past the grace it may or may not be forgotten yet, and the outcome must not depend on that.
  if appended < decided_at + lead or appended > feedback_until(decided_at, window) then
    return unmatched(digest, kind, appended)
  end

  local counted = arm ~= NO_ARM and bit.band(flags, STALE + WITHDRAWN) == 0
  local clicked_bin = string.byte(stored, STORED_BYTES + 1)
  local function add(is_click, amount)
    local holdout = bit.band(flags, HOLDOUT) / HOLDOUT
    local field = struct.pack(RECENT_FIELD, math.floor(decided_at / 1000), arm, segment, holdout, is_click)
    counts[field] = (counts[field] or 0) + amount
  end

  if kind ~= CLICK then
    if not counted then return end
    tally('not_shown')
    add(0, -1)
    if clicked_bin then
      add(1, -1)
      add_delay(clicked_bin, -1)
    end
    return redis.call('HSET', DECISIONS, digest, string.char(flags + WITHDRAWN) .. string.sub(stored, 2))
  end

  -- A time from before the impression is a wrong clock or unit, and says nothing.
  if happened < decided_at + lead then happened = first_appended end
  if happened > decided_at + window then return tally('late') end
  tally(clicked_bin and 'duplicate' or 'credited')
  -- The earliest of a decision's clicks gives its delay, in whatever order they are read.
  local bin = delay_bin(appended - decided_at)
  if clicked_bin and clicked_bin <= bin then return end
  redis.call('HSET', DECISIONS, digest, string.sub(stored, 1, STORED_BYTES) .. string.char(bin))
  if counted then
    add_delay(bin, 1)
    if clicked_bin then add_delay(clicked_bin, -1) else add(1, 1) end
  end
end

for at = 1, #signals, SIGNAL_BYTES do
  local digest, partition, offset, appended, happened, first_appended, kind, time_replaced =
    struct.unpack('<c14Hi8i8i8i8BB', signals, at)
  if not is_replay(applied, topic_id, partition, offset) then
    latest = math.max(latest, math.min(appended, now))
    if time_replaced == 1 then tally('time_replaced') end
    if kind == SKIPPED then tally('skipped') else apply(digest, kind, appended, happened, first_appended) end
  end
end

for field, amount in pairs(counts) do count(field, amount) end
for bin, amount in pairs(delays) do redis.call('HINCRBY', LEDGER, 'delay:' .. bin, amount) end
local report = {}
for outcome, amount in pairs(outcomes) do
  redis.call('HINCRBY', LEDGER, 'count:' .. outcome, amount)
  report[#report + 1] = outcome
  report[#report + 1] = amount
end
if latest > tonumber(redis.call('HGET', LEDGER, 'read_to') or 0) then
  redis.call('HSET', LEDGER, 'read_to', whole(latest))
end
save_progress(applied, topic_id, now)

return {'ok', now, report}
