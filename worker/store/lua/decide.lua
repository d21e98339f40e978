#!lua
-- Stores a decision for each new impression and counts its show. A known one gets its old decision.
-- Keys:      the campaign's
-- Arguments: version, seen, topic id, window, max age, segment limit, proposals, segment names…
-- Result:    {obstacle}, or {'ok', now, one stored decision per proposal, segment names as JSON}.
--            A replay whose decision is forgotten gets zeros.

local blocked, now, segments_json = obstacle(ARGV[1], ARGV[2])
if blocked then return {blocked} end

local topic_id, window, max_age = ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local proposals, PROPOSAL_BYTES = ARGV[7], 49

local segment_of, segments, numbers, segments_grew = {[0] = 0}, nil, {}, false
local function segment_number(in_call)
  if not segments then
    segments = cjson.decode(segments_json or '[]')
    for number, name in ipairs(segments) do numbers[name] = number end
  end
  local name = ARGV[7 + in_call]
  if not numbers[name] and #segments < tonumber(ARGV[6]) then
    segments[#segments + 1] = name
    numbers[name], segments_grew = #segments, true
  end
  segment_of[in_call] = numbers[name] or 0
  return segment_of[in_call]
end

-- Globals are looked up by name each time, which shows in a loop as tight as the one below.
local pack, unpack_record, band = struct.pack, struct.unpack, bit.band

local digests = digests_in(proposals, 1, PROPOSAL_BYTES)
local known = call_sliced('HMGET', DECISIONS, digests)
local any_early = redis.call('EXISTS', EARLY) == 1

local answers, fresh, fresh_digests, writes, shows, applied = {}, {}, {}, {}, {}, {}
local fresh_count, stale, no_arm, withdrawn, repeated = 0, 0, 0, 0, 0

for i = 1, #digests do
  local digest = digests[i]
  local partition, offset, appended, first_appended, arm, probability, flags, in_call =
    unpack_record('<Hi8i8i8Hc4BH', proposals, (i - 1) * PROPOSAL_BYTES + DIGEST_BYTES + 1)
  local replay = is_replay(applied, topic_id, partition, offset)
  local stored = known[i] or fresh[digest]

  if stored then
    answers[i] = string.sub(stored, 1, STORED_BYTES)
    if not replay then repeated = repeated + 1 end
  elseif replay then
    answers[i] = string.rep('\0', STORED_BYTES)
  else
    local holdout = band(flags, HOLDOUT) / HOLDOUT
    local segment = segment_of[in_call] or segment_number(in_call)
    local feedback_from = (appended < now and appended or now) - EARLY_FEEDBACK_MS
    local gave_up = false
    if any_early then
      -- Feedback that was read before this decision is shut out of it, so that a recount from
      -- the topics need not know what was read when. Only an early not_shown takes effect.
      local early = redis.call('ZMSCORE', EARLY, digest .. '\0', digest .. '\1')
      local click_at, not_shown_at = tonumber(early[1]) or 0, tonumber(early[2]) or 0
      gave_up = not_shown_at >= feedback_from
      feedback_from = math.max(feedback_from, click_at + 1, not_shown_at + 1)
    end
    if gave_up then flags = flags + BORN_WITHDRAWN + WITHDRAWN end

    -- A dead letter that comes back this late may have missed its not_shown.
    if now - first_appended > max_age or appended - first_appended > EARLY_FEEDBACK_MS then
      flags, stale = flags + STALE, stale + 1
    elseif arm == NO_ARM then
      no_arm = no_arm + 1
    elseif gave_up then
      withdrawn = withdrawn + 1
    else
      local group = (arm * 256 + segment) * 2 + holdout
      shows[group] = (shows[group] or 0) + 1
    end

    local lead = feedback_from - now
    stored = pack(STORED, flags, arm, probability, now, window,
      lead > -2000000000 and lead or -2000000000, segment, partition, offset)
    fresh_count = fresh_count + 1
    answers[i], fresh[digest], fresh_digests[fresh_count] = stored, stored, digest
    writes[2 * fresh_count - 1], writes[2 * fresh_count] = digest, stored
  end
end

-- Nothing is written above this line: a script that fails keeps the writes it has made.
for group, amount in pairs(shows) do
  local arm, segment, holdout = math.floor(group / 512), math.floor(group / 2) % 256, group % 2
  count(pack(RECENT_FIELD, math.floor(now / 1000), arm, segment, holdout, 0), amount)
end
if fresh_count > 0 then
  call_sliced('HSET', DECISIONS, writes)
  local deadlines = struct.pack('<I6I6', now, feedback_until(now, window))
  redis.call('RPUSH', EXPIRY, deadlines .. table.concat(fresh_digests))
end
if stale > 0 then redis.call('HINCRBY', LEDGER, 'count:stale', stale) end
if no_arm > 0 then redis.call('HINCRBY', LEDGER, 'count:no_arm', no_arm) end
if withdrawn > 0 then redis.call('HINCRBY', LEDGER, 'count:not_shown', withdrawn) end
if repeated > 0 then redis.call('HINCRBY', LEDGER, 'count:repeated', repeated) end
if segments_grew then
  segments_json = cjson.encode(segments)
  redis.call('HSET', LEDGER, 'segments', segments_json)
end
save_progress(applied, topic_id, now)

return {'ok', now, table.concat(answers), segments_json}
