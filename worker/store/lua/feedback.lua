#!lua flags=allow-oom
-- Applies feedback, even in a full Redis: decisions can be forgotten only once feedback is read.
-- Includes:  clock, guard, compare_and_set
-- Keys, arguments and result: those of compare_and_set

return compare_and_set(false)
