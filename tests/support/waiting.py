import time


def eventually(condition, seconds=60, equals=...):
    """Wait until the condition is true, or has the given value, and return it."""
    began = time.monotonic()
    while True:
        value = condition()
        if value if equals is ... else value == equals:
            return value
        waited = time.monotonic() - began
        assert waited < seconds, f"after {seconds} s it is {value!r}, not {equals!r}"
        # Asking a server costs CPU time that the awaited process needs, so long waits ask less.
        time.sleep(min(0.05 + waited / 5, 0.3))
