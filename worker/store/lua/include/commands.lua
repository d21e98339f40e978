-- Runs the commands in the arguments from `at` on. Each is the number of its values, its name,
-- the place of its key in KEYS, and its values.
local function run_commands(at)
  while ARGV[at] do
    local last = at + 2 + ARGV[at]
    redis.call(ARGV[at + 1], KEYS[tonumber(ARGV[at + 2])], unpack(ARGV, at + 3, last))
    at = last + 1
  end
end
