#!lua flags=allow-oom
-- Forgets decisions that nothing can refer to any more, and notes where a catch-up would start.
-- Includes:  clock, guard, digests
-- Keys:      the campaign's
-- Arguments: version, checkpoint, max age, window with its grace, the times up to which impressions
--            and feedback are surely read, and the time up to which policies may take feedback as read
-- Result:    {'changed'}, {'fenced'}, or {'ok', 1 if more can be forgotten, counts that await a fold}

local now = now_ms()
local refusal = why_not_writable(ARGV[1], 0, now, server_id())
if refusal then return {refusal} end

-- One call forgets about this many decisions, so that other clients never wait long. Handling a
-- chunk takes as long as a few more.
local STEP, CHUNK_COST = 1000, 4
local max_age, impressions_read, feedback_read = tonumber(ARGV[3]), tonumber(ARGV[5]), tonumber(ARGV[6])
local ledger = redis.call('HMGET', LEDGER, 'forgotten_through', 'read_to', 'moves_left', 'moves_until')
local forgotten_through, work = tonumber(ledger[1] or 0), 0

-- Chunks are forgotten from the front of the list. After the window is shortened, those with the
-- old, longer window would block it, so they are moved to the back: each at most once per window.
local newest_deadline = now + ARGV[4]
local moves_left, moves_until = tonumber(ledger[3] or 0), tonumber(ledger[4] or 0)
if feedback_read > moves_until or moves_until > newest_deadline then
  moves_left, moves_until = redis.call('LLEN', EXPIRY), newest_deadline
end

local function forget(chunk, decided_at)
  local digests, due = digests_in(chunk, CHUNK_HEAD_BYTES), {}
  local stored = redis.call('HMGET', DECISIONS, unpack(digests))
  for i = 1, #digests do
    -- A repair may have put a later decision under the same id.
    if stored[i] and struct.unpack(TIME, stored[i], DECIDED_AT_PLACE) <= decided_at then
      due[#due + 1] = digests[i]
    end
  end
  if #due > 0 then redis.call('HDEL', DECISIONS, unpack(due)) end
end

-- Dead letters that were sent back must be read before their decisions go.
local may_forget = feedback_read > tonumber(redis.call('HGET', CAMPAIGN, 'remember_until') or 0)

while may_forget and work < STEP do
  local chunk = redis.call('LINDEX', EXPIRY, 0)
  if not chunk then break end
  local decided_at, deadline = struct.unpack(TIME .. TIME, chunk)
  if deadline < feedback_read and decided_at + max_age < impressions_read then
    forget(chunk, decided_at)
    forgotten_through = math.max(forgotten_through, deadline)
  elseif deadline > newest_deadline and moves_left > 0 then
    redis.call('RPUSH', EXPIRY, chunk)
    moves_left = moves_left - 1
  else
    break
  end
  redis.call('LPOP', EXPIRY)
  work = work + #chunk / DIGEST_BYTES + CHUNK_COST
end

local early = math.min(redis.call('ZCOUNT', EARLY, '-inf', whole(impressions_read - EARLY_FEEDBACK_MS)), STEP)
if early > 0 then redis.call('ZREMRANGEBYRANK', EARLY, 0, early - 1) end

redis.call('HSET', LEDGER, 'checkpoint', ARGV[2], 'forgotten_through', whole(forgotten_through),
  'moves_left', moves_left, 'moves_until', whole(moves_until),
  'read_to', whole(math.max(tonumber(ARGV[7]), tonumber(ledger[2] or 0))))

local unfolded = redis.call('HLEN', RECENT) + (redis.call('HGET', RECENT, UNFOLDED_VIEWERS) or 0)
return {'ok', (work >= STEP or early == STEP) and 1 or 0, unfolded}
