-- For each campaign, writes what the counting rules have worked out, if all that they read is still
-- as it was.
-- Keys:      those of each campaign in turn, or the same number of their first ones
-- Arguments: two lists in MessagePack, with an entry per campaign: the latest write that the caller
--            knows of, and its checks followed by its writes, as named below
-- Result:    {now, then for each campaign the time of the write; or 'changed', 'fenced' or 'held'; or
--            what was found: {the values' tag, the values or '' if the caller has that tag, {offset
--            field, offset…}, {digest, decision…}, {early member, time…}}}

local call, concat, NOTHING = redis.call, table.concat, {}

local function find(members, values)
  local found = NOTHING
  for i = 1, #members do
    if values[i] then
      if found == NOTHING then found = {} end
      found[#found + 1] = members[i]
      found[#found + 1] = values[i]
    end
  end
  return found
end

local function find_early(digests)
  if call('EXISTS', EARLY) == 0 then return NOTHING end
  local members = {}
  for i = 1, #digests do
    members[2 * i - 1], members[2 * i] = digests[i] .. ANY_FEEDBACK, digests[i] .. NOT_SHOWN
  end
  local found = find(members, call('ZMSCORE', EARLY, unpack(members)))
  -- A not_shown for one slot always comes with one of those, so only then are the slots looked up.
  for i = 1, #found, 2 do
    if string.sub(found[i], -1) == ANY_FEEDBACK then
      local digest, slots = string.sub(found[i], 1, -2), {}
      for slot = 1, MAX_SLOTS do slots[slot] = digest .. string.char(string.byte(NOT_SHOWN) + slot) end
      for _, each in ipairs(find(slots, call('ZMSCORE', EARLY, unpack(slots)))) do found[#found + 1] = each end
    end
  end
  return found
end

-- Revenue can pass what Redis can count. It then stops growing, since an error would stop the worker.
local function add(key, field, amount)
  local reply = redis.pcall('HINCRBY', key, field, amount)
  if type(reply) ~= 'table' then return end
  -- Redis has one message for a sum that is too large, and another for an amount.
  if not (string.find(reply.err, 'overflow') or string.find(reply.err, 'out of range')) then error(reply) end
end

local function write(keys_before, written_at, ledger, decisions, chunk, early, additions, read_to)
  if #decisions > 0 then call('HSET', DECISIONS, unpack(decisions)) end
  if #chunk > 0 then call('RPUSH', EXPIRY, chunk) end
  if #early > 0 then call('ZADD', EARLY, 'GT', unpack(early)) end
  for i = 1, #additions, 3 do
    add(KEYS[keys_before + additions[i]], additions[i + 1], additions[i + 2])
  end
  if read_to > 0 and read_to > tonumber(call('HGET', LEDGER, 'read_to') or 0) then
    call('HSET', LEDGER, 'read_to', whole(read_to))
  end
  call('HSET', LEDGER, 'written_at', written_at, unpack(ledger))
end

local function compare_and_set(reads_early)
  local now, server = now_ms(), server_id()
  local results, now_as_text = {now}, whole(now)

  local function apply(keys_before, seen, version, time_used, valid_until, offset_fields, first_offsets,
      digests, tag_read, read, ...)
    local refusal, written_at, ledger = why_not_writable(version, seen, now, server, 'values_tag', unpack(offset_fields))
    if refusal == 'fenced' and now < tonumber(call('HGET', CAMPAIGN, 'hold_until') or 0) then return 'held' end
    if refusal then return refusal end

    local tag, offsets = ledger[3] or '', {}
    for i = 1, #offset_fields do
      -- An offset from before the records in hand tells the rules nothing, so it need not be guessed.
      local last = ledger[3 + i]
      offsets[i] = last and tonumber(last) >= first_offsets[i] and last
    end
    offsets = find(offset_fields, offsets)
    local decisions = find(digests, call('HMGET', DECISIONS, unpack(digests)))
    local early = reads_early and find_early(digests) or NOTHING
    local found = #offsets + #decisions + #early == 0 and ''
      or concat(offsets, '|') .. concat(decisions, '|') .. concat(early, '|')
    if found ~= read or tag ~= tag_read or now < time_used or now > valid_until then
      local values = tag ~= tag_read and (call('HGET', LEDGER, 'values') or '[]') or ''
      return {tag, values, offsets, decisions, early}
    end
    write(keys_before, now >= written_at and now_as_text or ledger[2], ...)
    return math.max(now, written_at)
  end

  local seen, campaigns = unpack((cmsgpack.unpack(ARGV[1])))
  for n = 1, #campaigns do
    local keys_before = (n - 1) * #KEYS / #campaigns
    use_keys(keys_before + 1)
    results[n + 1] = apply(keys_before, seen[n], unpack(campaigns[n]))
  end
  return results
end
