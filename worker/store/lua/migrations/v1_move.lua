#!lua flags=allow-oom
-- Puts a frozen v1 campaign in place as v2, in one step, and deletes what is left of it.
-- Includes:  clock, commands, guard
-- Keys:      the campaign's in v2; then v1's frozen definition, decisions, expiry, early and all the rest
-- Arguments: the commands that write the converted definition, ledger and tables

local FROZEN = CAMPAIGN_KEYS + 1
local is_ours = redis.call('EXISTS', KEYS[FROZEN]) == 1 and redis.call('EXISTS', CAMPAIGN) == 0
if is_ours then
  run_commands(ARGV[1])
  redis.call('HSET', CAMPAIGN, 'defined_at', whole(now_ms()))
  -- Format v1 knew a server by its replication id. If that is unchanged, nothing has been lost.
  if redis.call('HGET', LEDGER, 'server') == id_in_info('replication', 'master_replid:') then
    redis.call('HSET', LEDGER, 'server', server_id())
  end
  for i, key in ipairs({DECISIONS, EXPIRY, EARLY}) do
    if redis.call('EXISTS', KEYS[FROZEN + i]) == 1 then redis.call('RENAME', KEYS[FROZEN + i], key) end
  end
end
redis.call('UNLINK', unpack(KEYS, FROZEN))
