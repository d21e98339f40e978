"""How an error ends a command: one line, and no traceback."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from schemas.errors import UnavailableError, UserError
from schemas.printing import printable

HANG_UP_SIGNALS = [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []
"""What a process gets when its terminal is closed. Windows has no such signal."""


@contextmanager
def exiting_on_error(status: int = 1) -> Iterator[None]:
    try:
        yield
    except (UserError, UnavailableError, OSError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(status)
