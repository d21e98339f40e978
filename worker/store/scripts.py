"""The Lua scripts, each with the constants and the files that it includes."""

import re
from collections.abc import Sequence
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import NamedTuple

from schemas.limits import (
    CLOCK_SKEW_MS,
    EARLY_FEEDBACK_MS,
    LONGEST_GRACE_MS,
    MAX_SLOTS,
    SHORTEST_GRACE_MS,
)
from worker.core.model import DIGEST_BYTES
from worker.core.rules import ANY_FEEDBACK, NOT_SHOWN
from worker.core.table import TOTALS
from worker.store import layout, packed_decisions
from worker.store.keys import CAMPAIGN_KEYS

Argument = bytes | str | int

MOST_IDS_PER_CALL = 1000
"""That keeps Redis free for others, and each list far under the 8,000 values that Lua unpacks."""

_KEY_NAMES = ", ".join(name.upper() for name in CAMPAIGN_KEYS)
_CONSTANTS = {
    _KEY_NAMES: "unpack(KEYS)",
    "use_keys": f"function(at) {_KEY_NAMES} = unpack(KEYS, at, at + {len(CAMPAIGN_KEYS)}) end",
    "TOTALS": "{" + ", ".join(measure.upper() for measure in TOTALS) + "}",
    "CAMPAIGN_KEYS": len(CAMPAIGN_KEYS),
    "DIGEST_BYTES": DIGEST_BYTES,
    "TIME": f"'<I{packed_decisions.TIME_BYTES}'",
    "DECIDED_AT_PLACE": packed_decisions.place_in_decision("decided_at"),
    "VALUE_PLACE": packed_decisions.place_in_decision("value"),
    "CONVERSION_WINDOW_PLACE": packed_decisions.SHORT_BYTES + 1,
    "LONG, LINGERS": f"{packed_decisions.LONG}, {packed_decisions.LINGERS}",
    "CHUNK_HEAD_BYTES": len(packed_decisions.pack_chunk(0, 0, [])),
    "ANY_FEEDBACK, NOT_SHOWN": f"'\\{ANY_FEEDBACK}', '\\{NOT_SHOWN}'",
    "MAX_SLOTS": MAX_SLOTS,
    "SHORTEST_GRACE_MS, LONGEST_GRACE_MS": f"{SHORTEST_GRACE_MS}, {LONGEST_GRACE_MS}",
    "UNFOLDED_VIEWERS": f"'{layout.UNFOLDED_VIEWERS.decode()}'",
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


def command(name: str, place: int, values: Sequence[Argument]) -> tuple[Argument, ...]:
    """As include/commands.lua reads it. `place` is that of its key among the script's keys."""
    return (len(values), name, place, *values) if values else ()
