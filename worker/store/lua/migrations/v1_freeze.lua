#!lua flags=allow-oom
-- Moves a v1 definition aside, locks 0.1.0 out of the campaign, and reads what must be converted.
-- Keys:      v1's campaign, ledger and recent, then the place for the frozen definition
-- Result:    {definition hash, ledger, recent}. The first is empty if there is nothing to migrate.

if type(redis.pcall('HGET', KEYS[1], 'definition')) == 'string' then
  redis.call('RENAME', KEYS[1], KEYS[4])
  redis.call('SADD', KEYS[1], 'locked')
end
return {redis.call('HGETALL', KEYS[4]), redis.call('HGETALL', KEYS[2]), redis.call('HGETALL', KEYS[3])}
