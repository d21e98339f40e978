"""Reading and writing a hash of tables a few slices at a time, since it may not fit in memory."""

from collections.abc import Iterable, Iterator, Sequence

from schemas.errors import UnavailableError
from worker.store.connection import Connection
from worker.store.scripts import MOST_BYTES_PER_CALL, MOST_IDS_PER_CALL
from worker.store.slices import Slice, slice_field

Field = tuple[str, bytes]
"""The name of a field in such a hash, and its value."""


class OvertakenError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("a fold or a repair changed the tables while they were read")


def read_slices(redis: Connection, key: str, table: str, starts: Sequence[int]) -> Iterator[Slice]:
    done = 0
    while some := starts[done : done + MOST_IDS_PER_CALL]:
        found = redis.call("slices", [key], *(slice_field(table, start) for start in some))
        if None in found:
            raise OvertakenError
        done += len(found)
        yield from map(Slice.unpack, some, found)


def in_writes(fields: Iterable[Field]) -> Iterator[tuple[list[Field], bool]]:
    """As many as one call should write, and whether they are the last. There is always a last."""
    held, size = list[Field](), 0
    for field in fields:
        held.append(field)
        if (size := size + len(field[1])) > MOST_BYTES_PER_CALL:
            yield held, False
            held, size = [], 0
    yield held, True
