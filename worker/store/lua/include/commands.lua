-- Runs a list of commands in MessagePack. Each is its name, the index of its key in KEYS, and a
-- list of its values.
local function run_commands(packed)
  for _, command in ipairs((cmsgpack.unpack(packed))) do
    redis.call(command[1], KEYS[command[2]], unpack(command[3]))
  end
end
