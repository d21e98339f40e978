"""The entry point of the `adbandit` command."""

import gc
import io
import os
import sys

from adbandit.output.exiting import exiting_on_error


def main() -> None:
    # A character that the terminal's encoding lacks is spelled out, and cannot end a command.
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # The policies' matrices are tiny, and BLAS threads would only spin. NumPy reads this on import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Looking for garbage among what the imports make would be a third of a command's time.
    gc.disable()
    from adbandit.cli import app

    gc.freeze()
    gc.enable()
    with exiting_on_error():
        app(prog_name="adbandit")


if __name__ == "__main__":
    main()
