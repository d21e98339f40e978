"""The Lua scripts, each with the constants and the files that it includes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from hashlib import sha1
from importlib.resources import files
from itertools import chain
from typing import NamedTuple, TypeVar

from msgpack import packb

from schemas.limits import (
    CLOCK_SKEW_MS,
    EARLY_FEEDBACK_MS,
    LONGEST_GRACE_MS,
    MAX_SLOTS,
    SHORTEST_GRACE_MS,
)
from worker.core.model import DIGEST_BYTES
from worker.core.rules import ANY_FEEDBACK, NOT_SHOWN
from worker.core.table import TOTALS, Table
from worker.store import packed_decisions
from worker.store.keys import CAMPAIGN_KEYS
from worker.store.recent import UNFOLDED_VIEWERS

Argument = bytes | str | int

Command = tuple[str, int, list[bytes | str]]
"""For include/commands.lua, which takes a list of them, `packed`."""
Item = TypeVar("Item")

MOST_IDS_PER_CALL = 1000
"""That keeps Redis free for others, and each list far under the 8,000 values that Lua unpacks.

ElastiCache Serverless takes 3,999 arguments in a request, so longer lists are sent `packed`.
"""

MOST_BYTES_PER_CALL = 1_000_000
"""A call that reads or writes slices takes no further one once it has this many."""

_KEY_NAMES = ", ".join(name.upper() for name in CAMPAIGN_KEYS)
_CONSTANTS = {
    _KEY_NAMES: "unpack(KEYS)",
    "use_keys": f"function(at) {_KEY_NAMES} = unpack(KEYS, at, at + {len(CAMPAIGN_KEYS)}) end",
    "TOTALS": "{" + ", ".join(measure.upper() for measure in TOTALS) + "}",
    "CAMPAIGN_KEYS": len(CAMPAIGN_KEYS),
    "MEASURES": len(Table.MEASURES),
    "MOST_IDS_PER_CALL": MOST_IDS_PER_CALL,
    "MOST_BYTES_PER_CALL": MOST_BYTES_PER_CALL,
    "DIGEST_BYTES": DIGEST_BYTES,
    "TIME": f"'<I{packed_decisions.TIME_BYTES}'",
    "DECIDED_AT_BYTE": packed_decisions.byte_in_decision("decided_at"),
    "VALUE_BYTE": packed_decisions.byte_in_decision("value"),
    "CONVERSION_WINDOW_BYTE": packed_decisions.SHORT_BYTES + 1,
    "LONG, LINGERS": f"{packed_decisions.LONG}, {packed_decisions.LINGERS}",
    "CHUNK_HEAD_BYTES": len(packed_decisions.pack_chunk(0, 0, [])),
    "ANY_FEEDBACK, NOT_SHOWN": f"'\\{ANY_FEEDBACK}', '\\{NOT_SHOWN}'",
    "MAX_SLOTS": MAX_SLOTS,
    "SHORTEST_GRACE_MS, LONGEST_GRACE_MS": f"{SHORTEST_GRACE_MS}, {LONGEST_GRACE_MS}",
    "UNFOLDED_VIEWERS": f"'{UNFOLDED_VIEWERS.decode()}'",
    "EARLY_FEEDBACK_MS": EARLY_FEEDBACK_MS,
    "CLOCK_SKEW_MS": CLOCK_SKEW_MS,
}


class Script(NamedTuple):
    sha: str
    source: str


@cache
def script(name: str) -> Script:
    folder = files("worker.store") / "lua"
    shebang, body = (folder / f"{name}.lua").read_text("utf-8").split("\n", 1)
    included = re.search(r"^-- Includes: +(.+)$", body, re.MULTILINE)
    parts = [shebang, *(f"local {names} = {value}" for names, value in _CONSTANTS.items())]
    for each in included[1].split(", ") if included else ():
        parts.append((folder / "include" / f"{each}.lua").read_text("utf-8"))
    source = "\n".join([*parts, body])
    return Script(sha1(source.encode()).hexdigest(), source)


def in_calls(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """As many at a time as one command may take."""
    return (items[at : at + MOST_IDS_PER_CALL] for at in range(0, len(items), MOST_IDS_PER_CALL))


def packed(items: Sequence[object]) -> bytes:
    """A list of any length as one argument, which a script reads with `cmsgpack.unpack`."""
    # Redis's MessagePack has one type for both text and bytes.
    argument: bytes = packb(items, use_bin_type=False)
    return argument


def commands(
    name: str, key_index: int, rows: Iterable[Iterable[Argument]], *options: str
) -> list[Command]:
    """The same command for each row, such as a field and its value, with many rows in each.

    `key_index` counts among the script's keys.
    """
    # Numbers go as text, since Lua would round large ones.
    return [
        (name, key_index, [*options, *(str(v) if isinstance(v, int) else v for v in chain(*some))])
        for some in in_calls(list(rows))
    ]
