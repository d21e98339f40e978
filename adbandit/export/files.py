"""Choosing a file's format, and writing the file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

from adbandit.export.columns import Export
from adbandit.export.csv_file import write_csv
from schemas.errors import UserError

Writer = Callable[[BinaryIO, Export], None]

_BUFFER_BYTES = 1 << 20


def writer_for(path: Path, nested: bool = False) -> Writer:
    suffix = path.suffix.lower()
    if suffix == ".csv" and nested:
        raise UserError("--nested needs a .parquet file")
    if suffix == ".csv":
        return write_csv
    if suffix != ".parquet":
        raise UserError(f"{path}: the file's name must end in .csv or .parquet")
    if not find_spec("pyarrow"):
        raise UserError(
            "Parquet needs pyarrow: install adbandit with its [parquet] extra, or name a .csv file"
        )
    from adbandit.export.parquet_file import write_parquet

    return partial(write_parquet, nested=nested)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A hidden file beside `path`, which takes its place only if the block ends well."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise UserError(f"cannot write {path}: it exists, and is not a file")
    draft = target.with_name(f".adbandit-{secrets.token_hex(4)}.partial")
    try:
        with draft.open("xb", _BUFFER_BYTES) as file:
            if target.exists():
                # An export that was made private stays so.
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()
