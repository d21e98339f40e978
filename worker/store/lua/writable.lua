#!lua flags=allow-oom
-- Does nothing. It lacks the flag no-writes, so a Redis that cannot take writes refuses to run it.
-- Keys:      any
-- Result:    1

return 1
