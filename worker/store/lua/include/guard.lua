-- New after each restart and failover, which are the times when Redis can lose writes.
local function server_id()
  local info = redis.call('INFO', 'replication')
  local _, label_end = string.find(info, 'master_replid:', 1, true)
  return string.sub(info, label_end + 1, label_end + 40)
end

-- 'changed' or 'fenced'; or else nil, and the time of the campaign's last write.
-- `version` is that of the caller's definition, and `seen` the latest write that it knows of.
local function why_not_writable(version, seen, now, server)
  local campaign = redis.call('HMGET', CAMPAIGN, 'version', 'fence')
  if campaign[1] ~= version then return 'changed' end
  local ledger = redis.call('HMGET', LEDGER, 'server', 'written_at')
  if campaign[2] or ledger[1] ~= server then return 'fenced' end
  local written_at = tonumber(ledger[2])
  -- Either an older copy of the data was restored, or the clock went back. A repair mends both.
  if written_at < seen or written_at > now + CLOCK_SKEW_MS then
    redis.call('HSET', CAMPAIGN, 'fence', 'unclaimed')
    return 'fenced'
  end
  return nil, written_at
end
