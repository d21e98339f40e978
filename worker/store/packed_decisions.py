"""The bytes of a stored decision. docs/storage.md describes the three forms."""

import struct
from collections.abc import Iterable, Mapping

from schemas.campaign import POLICY_NAMES
from schemas.limits import MAX_ATTRIBUTES
from worker.core.model import (
    AGREED,
    NO_ARM,
    NO_REACTION,
    UNIT_WEIGHT,
    Decision,
    Order,
    Pick,
    Reaction,
    Show,
)
from worker.core.orders import KEY_BYTES

TIME_BYTES = 6

# The short form is these fields, then the source, then one byte for the delay bin once it is
# clicked. That makes 30 or 31 bytes, which fit a 32-byte block of Redis's memory. `value` is the
# viewer's only value, or zero.
_SHOW_FIELDS = {
    "flags": "B",
    "arm": "h",
    "probability": "f",
    "decided_at": f"{TIME_BYTES}s",
    "window": "I",
    "feedback_from_less_decided_at": "i",
    "value": "B",
}
_SHOW = struct.Struct("<" + "".join(_SHOW_FIELDS.values()))
# The partition is the low two bytes, and the offset the other six.
_SOURCE, _PARTITION_BITS = struct.Struct("<Q"), 16
SHORT_BYTES = _SHOW.size + _SOURCE.size
_SHORT_CONTEXTS: list[tuple[int, ...]] = [(), *((value,) for value in range(1, 256))]
_SHORT_VALUES = {context: value for value, context in enumerate(_SHORT_CONTEXTS)}

# The three bits between the low four flags and the top one are the policy's index.
_STALE, _HOLDOUT, _NOT_SHOWN, _WITHDRAWN, _POLICY_SHIFT, LONG = 1, 2, 4, 8, 4, 128
_FLAGS = {
    (policy, *(low & bit > 0 for bit in (_STALE, _HOLDOUT, _NOT_SHOWN))): index << _POLICY_SHIFT
    | low
    for index, policy in enumerate(POLICY_NAMES)
    for low in range(_WITHDRAWN)
}

# In the long form, `value` is the number of values, and after the source come the rival, the weight
# and each value. A show has a rival or a line-up and never both, so a line-up is held as a rival
# below NO_ARM. A show in the holdout has no weight of its own, so a weight of 0 says AGREED.
_LONG_PARTS = [struct.Struct(f"<hH{values}H") for values in range(MAX_ATTRIBUTES + 2)]

# The full form is the long one with two more bits in `value`. Right after the source it has the
# conversion window, the cohort, and the number of shows if several were asked for. After the
# values come the later slots, and once there is feedback, a byte for each show and the orders.
_FULL, LINGERS, _VALUES = 64, 128, 63
# A bit in the number of shows.
_NEEDS_SLOT = 128
_FULL_PART, _LATER_SLOT = struct.Struct("<IBB"), struct.Struct("<hfhH?")
_ORDER = struct.Struct(f"<{KEY_BYTES}sB?qqI")
_REACTIONS = [
    Reaction(withdrawn, bin_) for withdrawn in (False, True) for bin_ in (None, *range(127))
]
_REACTION_BYTES = {reaction: byte for byte, reaction in enumerate(_REACTIONS)}


def byte_in_decision(field: str) -> int:
    """Counted from 1, as in Lua."""
    before = list(_SHOW_FIELDS.values())[: list(_SHOW_FIELDS).index(field)]
    return struct.calcsize("<" + "".join(before)) + 1


def pack_decisions(decisions: Mapping[bytes, Decision]) -> list[bytes]:
    """Each digest, followed by its decision."""
    # Alike decisions share the very tuple of shows, and its id is quicker to look up.
    known: dict[int, tuple[bytes, bytes]] = {}
    flat: list[bytes] = []
    parts: tuple[bytes, bytes] | None
    for digest, decision in decisions.items():
        if decision.reactions or decision.orders:
            parts = _around_source(decision)
        elif not (parts := known.get(id(decision.shows))):
            parts = known[id(decision.shows)] = _around_source(decision)
        source = _SOURCE.pack(decision.offset << _PARTITION_BITS | decision.partition)
        flat += digest, source.join(parts)
    return flat


def _around_source(decision: Decision) -> tuple[bytes, bytes]:
    """What goes before it, and what goes after it."""
    show, reactions = decision.shows[0], decision.reactions
    flags = _FLAGS[show.policy, show.stale, show.holdout > 0, show.not_shown]
    weight = 0 if show.holdout == AGREED else show.weight
    value, tail = _SHORT_VALUES.get(show.context), b""
    is_full = show.slot or show.cohort or show.conversion_window
    if is_full or value is None or show.lineup or show.rival != NO_ARM or weight != UNIT_WEIGHT:
        flags, value = flags | LONG, len(show.context)
        tail = _LONG_PARTS[value].pack(show.rival - show.lineup, weight, *show.context)
    if is_full:
        value |= _FULL | LINGERS * decision.lingers
        tail = _full_tail(decision, tail)
    elif reactions:
        [(withdrawn, bin_)] = reactions
        flags |= _WITHDRAWN * withdrawn
        tail += b"" if bin_ is None else bytes([bin_])
    at = show.decided_at
    time, lead = at.to_bytes(TIME_BYTES, "little"), show.feedback_from - at
    return _SHOW.pack(flags, show.arm, show.probability, time, show.window, lead, value), tail


def _full_tail(decision: Decision, long_part: bytes) -> bytes:
    shows, first = decision.shows, decision.shows[0]
    slots = first.slot and len(shows) | _NEEDS_SLOT * first.needs_slot
    tail = _FULL_PART.pack(first.conversion_window, first.cohort, slots) + long_part
    for s in shows[1:]:
        tail += _LATER_SLOT.pack(s.arm, s.probability, s.rival, s.weight, s.not_shown)
    if decision.reactions or decision.orders:
        reactions = decision.reactions or [NO_REACTION] * len(shows)
        tail += bytes(map(_REACTION_BYTES.__getitem__, reactions))
        tail += b"".join([_ORDER.pack(*order) for order in decision.orders])
    return tail


def unpack_decision(packed: bytes) -> Decision:
    flags, arm, probability, time, window, lead, value = _SHOW.unpack_from(packed)
    offset, partition = divmod(_SOURCE.unpack_from(packed, _SHOW.size)[0], 1 << _PARTITION_BITS)
    size, is_full = SHORT_BYTES, flags & LONG and value & _FULL
    conversion_window = cohort = slots = lineup = 0
    held: int = flags & _HOLDOUT > 0
    if is_full:
        conversion_window, cohort, slots = _FULL_PART.unpack_from(packed, size)
        size += _FULL_PART.size
    if flags & LONG:
        more = (part := _LONG_PARTS[value & _VALUES]).unpack_from(packed, size)
        rival, lineup = (more[0], 0) if more[0] >= NO_ARM else (NO_ARM, NO_ARM - more[0])
        viewer, size = (rival, more[1] or UNIT_WEIGHT, more[2:]), size + part.size
        held = held if more[1] else AGREED
    else:
        viewer = NO_ARM, UNIT_WEIGHT, _SHORT_CONTEXTS[value]
    at, policy = int.from_bytes(time, "little"), POLICY_NAMES[(flags & ~LONG) >> _POLICY_SHIFT]
    choice = arm, probability, held, *viewer, policy, flags & _STALE > 0
    timing = flags & _NOT_SHOWN > 0, at, window, at + lead, lineup
    needs_slot, slots = slots >= _NEEDS_SLOT, slots % _NEEDS_SLOT
    first = Show(*choice, *timing, min(slots, 1), cohort, conversion_window, needs_slot)
    if is_full:
        shows, reactions, orders = _unpack_full(first, max(slots, 1), packed[size:])
        return Decision(shows, partition, offset, reactions, orders)
    reaction = flags & _WITHDRAWN > 0, packed[size] if len(packed) > size else None
    reactions = () if reaction == NO_REACTION else (Reaction(*reaction),)
    return Decision((first,), partition, offset, reactions)


def _unpack_full(
    first: Show, count: int, rest: bytes
) -> tuple[tuple[Show, ...], tuple[Reaction, ...], tuple[Order, ...]]:
    shows, size = [first], (count - 1) * _LATER_SLOT.size
    for slot, (*pick, not_shown) in enumerate(_LATER_SLOT.iter_unpack(rest[:size]), start=2):
        shows.append(first.beside(slot, Pick(*pick), not_shown))
    states = rest[size : size + count]
    reactions = tuple(map(_REACTIONS.__getitem__, states)) if any(states) else ()
    return (
        tuple(shows),
        reactions,
        tuple(map(Order._make, _ORDER.iter_unpack(rest[size + count :]))),
    )


def pack_chunk(decided_at: int, feedback_until: int, digests: Iterable[bytes]) -> bytes:
    """An entry of the expiry list: decisions to forget together, and their latest times."""
    head = decided_at.to_bytes(TIME_BYTES, "little") + feedback_until.to_bytes(TIME_BYTES, "little")
    return head + b"".join(digests)
