-- The 40 characters after this label in a section of INFO, or nil where scripts may not call INFO.
local function id_in_info(section, label)
  local info = redis.pcall('INFO', section)
  if type(info) ~= 'string' then return nil end
  local _, label_end = string.find(info, label, 1, true)
  return label_end and string.sub(info, label_end + 1, label_end + 40)
end

-- New after each restart and failover, which are the times when Redis can lose writes. The second id
-- tells when a primary has been a replica in between. Redis Enterprise forbids INFO in scripts. There
-- the address of Lua's `redis` table serves, which the system picks at random for each process.
local function server_id()
  local run_id = id_in_info('server', 'run_id:')
  if not run_id then return tostring(redis) end
  return run_id .. (id_in_info('replication', 'master_replid2:') or '')
end

-- 'changed' or 'fenced'; or else nil, the time of the campaign's last write, and the ledger's
-- server, last write and any further fields that are named.
-- `version` is that of the caller's definition, and `seen` the latest write that it knows of.
local function why_not_writable(version, seen, now, server, ...)
  local campaign = redis.call('HMGET', CAMPAIGN, 'version', 'fence')
  if campaign[1] ~= version then return 'changed' end
  if campaign[2] then return 'fenced' end
  local ledger = redis.call('HMGET', LEDGER, 'server', 'written_at', ...)
  local written_at = tonumber(ledger[2])
  -- With a last write out of place, an older copy of the data was restored or the clock went back.
  if ledger[1] ~= server or written_at < seen or written_at > now + CLOCK_SKEW_MS then
    redis.call('HSET', CAMPAIGN, 'fence', '')
    return 'fenced'
  end
  return nil, written_at, ledger
end
