-- For each campaign, writes what the counting rules have worked out, if all that they read is still
-- as it was.
-- Keys:      those of each campaign in turn
-- Arguments: one per campaign, in MessagePack: its checks and its writes, as named below
-- Result:    {now, then for each campaign one of: {'changed'}, {'fenced'}, {'held'},
--            {'ok', time of the write}, {'found', {ledger value…}, {digest, decision…}, {early member, time…}}}

local call, concat = redis.call, table.concat

local function find(members, values)
  local found = {}
  for i = 1, #members do
    if values[i] then
      found[#found + 1] = members[i]
      found[#found + 1] = values[i]
    end
  end
  return found
end

local function find_early(digests)
  if call('EXISTS', EARLY) == 0 then return {} end
  local members = {}
  for i = 1, #digests do
    for kind = 1, #EARLY_KINDS do
      members[(i - 1) * #EARLY_KINDS + kind] = digests[i] .. EARLY_KINDS[kind]
    end
  end
  return find(members, call('ZMSCORE', EARLY, unpack(members)))
end

local function write(first_key, written_at, ledger, decisions, chunk, early, cells, counts, read_to)
  if #decisions > 0 then call('HSET', DECISIONS, unpack(decisions)) end
  if #chunk > 0 then call('RPUSH', EXPIRY, chunk) end
  if #early > 0 then call('ZADD', EARLY, 'GT', unpack(early)) end
  for i = 1, #cells do
    local measure, arm, field, amount = unpack(cells[i])
    call('HINCRBY', KEYS[first_key + measure], arm, amount)
    call('HINCRBY', RECENT, field, amount)
  end
  for field, amount in pairs(counts) do call('HINCRBY', LEDGER, field, amount) end
  if read_to > 0 and read_to > tonumber(call('HGET', LEDGER, 'read_to') or 0) then
    call('HSET', LEDGER, 'read_to', whole(read_to))
  end
  call('HSET', LEDGER, 'written_at', whole(written_at), unpack(ledger))
end

local function compare_and_set(reads_early)
  local now, server = now_ms(), server_id()
  local results = {now}
  for n = 1, #ARGV do
    local first_key, checks, writes = (n - 1) * CAMPAIGN_KEYS + 1, cmsgpack.unpack(ARGV[n])
    local version, seen, time_used, valid_until, fields, digests, read = unpack(checks)
    use_keys(first_key)
    local refusal, written_at = why_not_writable(version, seen, now, server)
    if refusal == 'fenced' and now < tonumber(call('HGET', CAMPAIGN, 'hold_until') or 0) then
      results[n + 1] = {'held'}
    elseif refusal then
      results[n + 1] = {refusal}
    else
      local ledger = call('HMGET', LEDGER, unpack(fields))
      for i = 1, #ledger do ledger[i] = ledger[i] or '' end
      local decisions = find(digests, call('HMGET', DECISIONS, unpack(digests)))
      local early = reads_early and find_early(digests) or {}
      local found = concat(ledger, '|') .. concat(decisions, '|') .. concat(early, '|')
      if found == read and time_used <= now and now <= valid_until then
        written_at = math.max(now, written_at)
        write(first_key, written_at, unpack(writes))
        results[n + 1] = {'ok', written_at}
      else
        results[n + 1] = {'found', ledger, decisions, early}
      end
    end
  end
  return results
end
