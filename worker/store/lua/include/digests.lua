-- The digests that fill `text` after its first `skip` bytes. There are never too many to unpack().
local function digests_in(text, skip)
  local digests, found, sub = {}, 0, string.sub
  for at = skip + 1, #text, DIGEST_BYTES do
    found = found + 1
    digests[found] = sub(text, at, at + DIGEST_BYTES - 1)
  end
  return digests
end
