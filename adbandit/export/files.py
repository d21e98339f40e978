"""Choosing a file's format, and writing the file whole or not at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

from adbandit.export.columns import Export
from adbandit.export.csv_file import write_csv
from adbandit.output import files
from schemas.errors import UserError

Writer = Callable[[BinaryIO, Export], None]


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
    """As `files.replacing`, with an error for the terminal."""
    try:
        with files.replacing(path) as file:
            yield file
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from None
