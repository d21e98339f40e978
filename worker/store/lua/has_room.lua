#!lua
-- Does nothing. It lacks the flag allow-oom, so a Redis that is full refuses to run it.
-- Keys:      any
-- Result:    1

return 1
