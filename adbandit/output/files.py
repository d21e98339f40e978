"""Writing a file whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_BUFFER_BYTES = 1 << 20


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A hidden file beside `path`, which takes its place only if the block ends well."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(errno.EEXIST, "it exists, and is not a file", str(path))
    draft = target.with_name(f".adbandit-{secrets.token_hex(4)}.partial")
    try:
        with draft.open("xb", _BUFFER_BYTES) as file:
            if target.exists():
                # A file that was made private stays so.
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        # The caller knows nothing of the hidden file, so the error names the one that it asked for.
        if error.filename == str(draft):
            error.filename = str(path)
        raise
    finally:
        if os.path.lexists(draft):
            draft.unlink()
