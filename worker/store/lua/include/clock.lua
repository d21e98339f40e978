local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Lua would print a large number with 14 digits and an exponent.
local function whole(number)
  return string.format('%d', number)
end
