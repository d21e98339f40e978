#!lua flags=allow-oom
-- Keeps some of a large fold's slices, until fold.lua puts them all in place.
-- Keys:      the hash for those slices
-- Arguments: the fold's id, how many it has set aside before, and {{field, slice}…} in MessagePack
-- Result:    1, or 0 if another fold has taken the hash over

if ARGV[2] == '0' then
  redis.call('UNLINK', KEYS[1])
  redis.call('HSET', KEYS[1], 'fold', ARGV[1])
elseif redis.call('HGET', KEYS[1], 'fold') ~= ARGV[1] then
  return 0
end
for _, each in ipairs((cmsgpack.unpack(ARGV[3]))) do redis.call('HSET', KEYS[1], each[1], each[2]) end
return 1
