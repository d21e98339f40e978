#!lua flags=allow-oom
-- Forgets decisions that nothing can refer to any more, and notes where a catch-up would start.
-- Includes:  clock, guard, digests
-- Keys:      the campaign's
-- Arguments: version, checkpoint, max age, window, conversion window, the times up to which
--            impressions and feedback are surely read, and the time up to which policies may take
--            feedback as read
-- Result:    {'changed'}, {'fenced'}, or {'ok', 1 if more can be forgotten}

local now = now_ms()
local refusal = why_not_writable(ARGV[1], 0, now, server_id())
if refusal then return {refusal} end

-- One call forgets about this many decisions, so that other clients never wait long. Handling a
-- chunk takes as long as a few more.
local STEP, CHUNK_COST = 1000, 4
local max_age, window, conversion_window = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local impressions_read, feedback_read = tonumber(ARGV[6]), tonumber(ARGV[7])
local ledger = redis.call('HMGET', LEDGER, 'forgotten_through', 'read_to')
local work = 0

local function with_grace(span)
  return span + math.min(math.max(span, SHORTEST_GRACE_MS), LONGEST_GRACE_MS)
end

-- Until when a clicked decision waits for conversions, or 0 if it waits for none.
local function lingers_until(decision, decided_at)
  if string.byte(decision) < LONG or string.byte(decision, VALUE_BYTE) < LINGERS then return 0 end
  return decided_at + with_grace((struct.unpack('<I4', decision, CONVERSION_WINDOW_BYTE)))
end

-- Those that linger make a chunk of their own, in the other list.
local function forget(chunk, latest)
  local digests, due, lingering, last_deadline = digests_in(chunk, CHUNK_HEAD_BYTES), {}, {}, 0
  for i, decision in ipairs(redis.call('HMGET', DECISIONS, unpack(digests))) do
    local decided_at = decision and struct.unpack(TIME, decision, DECIDED_AT_BYTE)
    -- A repair may have put a later decision under the same id.
    if decision and decided_at <= latest then
      local deadline = lingers_until(decision, decided_at)
      if deadline < feedback_read then
        due[#due + 1] = digests[i]
      else
        lingering[#lingering + 1], last_deadline = digests[i], math.max(last_deadline, deadline)
      end
    end
  end
  if #due > 0 then redis.call('HDEL', DECISIONS, unpack(due)) end
  if #lingering > 0 then
    redis.call('RPUSH', LINGERING, struct.pack(TIME .. TIME, latest, last_deadline) .. table.concat(lingering))
  end
end

-- Chunks are forgotten from the front of a list. After a window is shortened, those with the old,
-- longer window would block it, so they are moved to the back: each at most once per window.
-- Returns the latest deadline among the chunks that were forgotten.
local function expire(list, span, left_field, until_field)
  local length, forgotten_through = redis.call('LLEN', list), 0
  if length == 0 then return 0 end
  local newest_deadline, moves = now + with_grace(span), redis.call('HMGET', LEDGER, left_field, until_field)
  local moves_left, moves_until = tonumber(moves[1] or 0), tonumber(moves[2] or 0)
  if feedback_read > moves_until or moves_until > newest_deadline then
    moves_left, moves_until = length, newest_deadline
  end
  while work < STEP do
    local chunk = redis.call('LINDEX', list, 0)
    if not chunk then break end
    local decided_at, deadline = struct.unpack(TIME .. TIME, chunk)
    if deadline < feedback_read and decided_at + max_age < impressions_read then
      forget(chunk, decided_at)
      forgotten_through = math.max(forgotten_through, deadline)
    elseif deadline > newest_deadline and moves_left > 0 then
      redis.call('RPUSH', list, chunk)
      moves_left = moves_left - 1
    else
      break
    end
    redis.call('LPOP', list)
    work = work + #chunk / DIGEST_BYTES + CHUNK_COST
  end
  redis.call('HSET', LEDGER, left_field, moves_left, until_field, whole(moves_until))
  return forgotten_through
end

-- Dead letters that were sent back must be read before their decisions go.
local forgotten_through = tonumber(ledger[1] or 0)
if feedback_read > tonumber(redis.call('HGET', CAMPAIGN, 'remember_until') or 0) then
  forgotten_through = math.max(forgotten_through, expire(EXPIRY, window, 'moves_left', 'moves_until'))
  expire(LINGERING, math.max(window, conversion_window), 'lingering_moves_left', 'lingering_moves_until')
end

local early = math.min(redis.call('ZCOUNT', EARLY, '-inf', whole(impressions_read - EARLY_FEEDBACK_MS)), STEP)
if early > 0 then redis.call('ZREMRANGEBYRANK', EARLY, 0, early - 1) end

redis.call('HSET', LEDGER, 'checkpoint', ARGV[2], 'forgotten_through', whole(forgotten_through),
  'read_to', whole(math.max(tonumber(ARGV[8]), tonumber(ledger[2] or 0))))

return {'ok', (work >= STEP or early == STEP) and 1 or 0}
