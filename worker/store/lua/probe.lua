#!lua flags=no-writes
-- Does nothing. A sharded Redis refuses to run it on keys of two slots.
-- Keys:      any
-- Result:    1

return 1
