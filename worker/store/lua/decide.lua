#!lua
-- Stores new decisions. A full Redis refuses this before its first write.
-- Includes:  clock, guard, compare_and_set
-- Keys, arguments and result: those of compare_and_set

return compare_and_set(true)
