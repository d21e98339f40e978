-- Moves some of the draft's decisions in among the campaign's, few enough that nobody waits long.
-- Until all are moved the campaign is 'merging', and its draft must outlive any repairer.
local function merge_some()
  local CHUNKS = 5
  for _ = 1, CHUNKS do
    local chunk = redis.call('LPOP', draft[EXPIRY])
    if not chunk then
      redis.call('HDEL', CAMPAIGN, 'merging')
      redis.call('UNLINK', draft[DECISIONS])
      return true
    end
    local digests, writes = digests_in(chunk, CHUNK_HEAD_BYTES), {}
    for i, stored in ipairs(redis.call('HMGET', draft[DECISIONS], unpack(digests))) do
      writes[2 * i - 1], writes[2 * i] = digests[i], stored
    end
    redis.call('HSET', DECISIONS, unpack(writes))
    redis.call('RPUSH', EXPIRY, chunk)
  end
  redis.call('HSET', CAMPAIGN, 'merging', 1)
  return false
end
