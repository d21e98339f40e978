"""A table's slices as of one instant, in a temporary file if they are many."""

import weakref
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile

from schemas.errors import UnavailableError
from worker.store.slices import Slice

_MOST_BYTES_IN_MEMORY = 8_000_000


class Spool:
    """A fit reads a large table several times and at its own pace, while folds go on in Redis."""

    def __init__(self, slices: Iterable[Slice]) -> None:
        self._file = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._sizes: dict[int, int] = {}
        self.rows = 0
        try:
            for each in slices:
                self._sizes[each.start] = self._file.write(each.pack())
                self.rows += len(each.records)
            self._file.flush()
        except OSError as error:
            raise UnavailableError(
                f"a large tally needs room in the folder TMPDIR: {error}"
            ) from None

    def __iter__(self) -> Iterator[Slice]:
        position = 0
        for start, size in self._sizes.items():
            self._file.seek(position)
            position += size
            yield Slice.unpack(start, self._file.read(size))
