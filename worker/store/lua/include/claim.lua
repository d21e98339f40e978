local draft = {}
for i = 1, CAMPAIGN_KEYS do draft[KEYS[i]] = KEYS[i + CAMPAIGN_KEYS] end

-- Whether the first argument names the campaign's repairer, and Redis has lost nothing of its draft.
local function is_repairer()
  local claim = redis.call('HMGET', CAMPAIGN, 'repairer', 'claimed_on')
  return claim[1] == ARGV[1] and claim[2] == server_id()
end

local function end_claim()
  redis.call('HDEL', CAMPAIGN, 'repairer', 'claimed_on', 'hold_until')
  if not redis.call('HGET', CAMPAIGN, 'merging') then redis.call('UNLINK', unpack(KEYS, CAMPAIGN_KEYS + 1)) end
end
