#!lua flags=no-writes
-- Reads the first of some slices: so few that other clients do not wait long.
-- Keys:      a hash of tables
-- Arguments: the slices' fields
-- Result:    at least one slice, with nil for one that is missing

local found, bytes = {}, 0
for i, field in ipairs(ARGV) do
  found[i] = redis.call('HGET', KEYS[1], field)
  bytes = bytes + #(found[i] or '')
  if bytes > MOST_BYTES_PER_CALL then break end
end
return found
