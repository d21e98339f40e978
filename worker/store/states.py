"""Reading a campaign's state at one instant."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from sys import intern
from typing import Any, TypeVar, get_args

from schemas.campaign import Campaign, Offsets
from schemas.errors import UnavailableError
from worker.core.claims import NO_CLAIMS, Claims
from worker.core.periods import FOLDINGS
from worker.core.state import State
from worker.core.table import (
    CLICK_TOTALS,
    LATER_SLOTS,
    ROWS_AT_ONCE,
    TOTALS,
    AnyTable,
    Ints,
    Pairs,
    Pieces,
    Table,
)
from worker.core.tally import Part, Tally
from worker.store.connection import Call, Connection, pairs
from worker.store.keys import campaign_key, campaign_keys
from worker.store.ledger import unpack_values
from worker.store.recent import unpack_cells, unpack_viewers
from worker.store.slices import TABLES, Slice, as_pieces, as_table, unpack_starts
from worker.store.spool import Spool
from worker.store.tables import OvertakenError, read_slices

_MOST_TRIES = 20
_BOUNDED = "bounded"

Kept = TypeVar("Kept")


@dataclass
class StoredState(State):
    """With what a repair or a fold needs to know."""

    exists: bool = False
    """False if Redis has no counts for the campaign, not even zeros."""
    checkpoint: Offsets | None = None
    """Every decision and feedback record before these offsets is in the tally."""
    applied: dict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    """Per topic id and partition, the last offset that was counted."""
    fold_id: bytes = b""
    recent_fields: dict[bytes, bytes] = field(default_factory=dict)
    has_more_recent: bool = False
    """Whether Redis has further recent counts, which were too many to read."""
    starts: dict[str, list[int]] = field(default_factory=dict)
    """Per table, the starts of its stored slices. They come with the part `recent`."""

    @property
    def fold_second(self) -> int:
        """The last write is no guide to it, since a restart of Redis and a late click write too."""
        return max([super().fold_second, *self.starts.get("timeline", ())])


def read_states(
    redis: Connection, campaigns: Sequence[Campaign], parts: Sequence[Part] = get_args(Part)
) -> list[StoredState]:
    """All that is not in the tally comes with its part `counts`."""
    states = []
    for state, tables in _read(redis, campaigns, parts, list):
        tally, arms = state.tally, len(state.tally.arms)
        for name in FOLDINGS.keys() & tables:
            setattr(tally, name, _of_known_arms(as_table(Table, tables[name]), arms))
        if "pairs" in parts:
            tally.pairs = _of_known_arms(_summed_pairs(tables["pairs"]), arms)
            for rows in _known_viewers(state):
                tally.add_viewers(rows)
        states.append(state)
    return states


def read_without_tables(redis: Connection, campaign: Campaign) -> StoredState:
    return read_states(redis, [campaign], ["totals", "counts"])[0]


def read_for_fold(redis: Connection, campaign: Campaign) -> StoredState:
    """With no tables, and as many recent counts as one fold takes."""
    parts: list[Part] = ["totals", "counts", "recent"]
    [(state, _)] = _read(redis, [campaign], parts, list, lambda _: [_BOUNDED])
    return state


def read_for_fits(
    redis: Connection, campaigns: Sequence[Campaign], parts: Sequence[Part]
) -> list[StoredState]:
    """Each tally is as `Tally.without_removed` gives it, and fetches only the totals of that.

    It takes little memory, however much has been counted: a large timeline and large pairs are in
    pieces, and recent counts beyond what one fold takes are left for a later fit.
    """

    def options(campaign: Campaign) -> list[str]:
        return [_BOUNDED, *(["", *campaign.kept_arms] if campaign.removed else [])]

    states = []
    for state, tables in _read(redis, campaigns, parts, Spool, options):
        if "timeline" in parts:
            _give_timeline(state.tally, tables["timeline"])
        if "cohorts" in parts:
            _give_cohorts(state.tally, tables["cohorts"])
        if "pairs" in parts:
            _give_pairs(state.tally, tables["pairs"], _known_viewers(state))
        state.tally, state.recent_fields = state.tally.without_removed(), {}
        states.append(state)
    return states


def _give_timeline(tally: Tally, stored: Spool) -> None:
    known = partial(_of_known_arms, arms=len(tally.arms))
    if stored.rows <= ROWS_AT_ONCE:
        tally.timeline = known(as_table(Table, list(stored)))
    else:
        tally.timeline_pieces = Pieces(lambda: as_pieces(Table, stored)).map(known)


def _give_cohorts(tally: Tally, stored: Spool) -> None:
    """A verdict's ranking needs them neither by slot nor by side of the holdout."""
    pieces = (rows.without("slot", "holdout") for rows in as_pieces(Table, stored))
    tally.cohorts = _of_known_arms(Table.sum_of(pieces), len(tally.arms))


def _give_pairs(tally: Tally, stored: Spool, viewers: list[Ints]) -> None:
    known = partial(_of_known_arms, arms=len(tally.arms))
    if stored.rows + sum(len(rows) * Pairs.per_viewer(rows) for rows in viewers) <= ROWS_AT_ONCE:
        tally.pairs = known(_summed_pairs(list(stored)))
        tally.recent_pairs = list(map(Pairs.of_viewers, viewers))
    else:
        pieces = Pieces(lambda: chain(_pair_pieces(stored), *map(Pairs.pieces_of_viewers, viewers)))
        tally.pairs_pieces = pieces.map(known)


def _pair_pieces(stored: Iterable[Slice]) -> Iterator[Pairs]:
    return map(Pairs.with_later_slots_together, as_pieces(Pairs, stored))


def _summed_pairs(stored: Sequence[Slice]) -> Pairs:
    if any(each.column("slot").max() > LATER_SLOTS for each in stored):
        return Pairs.sum_of(_pair_pieces(stored))
    return as_table(Pairs, stored)


def _known_viewers(state: StoredState) -> list[Ints]:
    viewers = unpack_viewers(state.recent_fields)
    return [rows[rows[:, 2] < len(state.tally.arms)] for rows in viewers]


def _read(
    redis: Connection,
    campaigns: Sequence[Campaign],
    parts: Sequence[Part],
    keep: Callable[[Iterable[Slice]], Kept],
    options: Callable[[Campaign], Sequence[str]] = lambda _: (),
) -> Iterator[tuple[StoredState, dict[str, Kept]]]:
    """Each state with no tables, and what `keep` makes of each table's slices."""
    keys, wanted = partial(campaign_keys, redis.namespace), [n for n in TABLES if n in parts]
    calls = [Call("state", keys(c.name), [*parts, *options(c)]) for c in campaigns]
    replies = redis.call_all(calls)[::-1]
    for campaign, call in zip(campaigns, calls, strict=True):
        for _ in range(_MOST_TRIES):
            state, first_slices = _state(campaign, *replies.pop())
            with suppress(OvertakenError):
                slices = partial(_all_slices, redis, campaign, state)
                tables = {name: keep(slices(name, first_slices[name])) for name in wanted}
                break
            replies += redis.call_all([call])
        else:
            raise UnavailableError("the counts are folded faster than they can be read")
        yield state, tables


def _all_slices(
    redis: Connection, campaign: Campaign, state: StoredState, name: str, first: list[bytes]
) -> Iterator[Slice]:
    """Fetch those that the script left out. Only a fold or a repair can change them."""
    yield from map(Slice.unpack, state.starts[name], first)
    if rest := state.starts[name][len(first) :]:
        ledger, key = (
            campaign_key(redis.namespace, campaign.name, k) for k in ("ledger", "tables")
        )
        yield from read_slices(redis, key, name, rest)
        if (redis.command("HGET", ledger, "fold") or b"") != state.fold_id:
            raise OvertakenError


def _state(
    campaign: Campaign,
    now: int,
    remembered: int,
    totals: list[Any],
    flat_ledger: list[bytes],
    claims: bytes,
    flat_recent: list[Any],
    *tables: list[bytes],
) -> tuple[StoredState, dict[str, list[bytes]]]:
    """With each table's first slices, which are not in the tally."""
    counts, applied, ledger = Counter[tuple[str, str]](), defaultdict[str, dict[int, int]](dict), {}
    for packed_name, value in zip(flat_ledger[::2], flat_ledger[1::2], strict=True):
        match (name := packed_name.decode()).split(":"):
            case "count", histogram, label:
                counts[intern(histogram), label] = int(value)
            case "offset", topic_id, partition:
                applied[topic_id][int(partition)] = int(value)
            case _:
                ledger[name] = value
    recent = pairs(flat_recent[1:])
    tally = Tally(
        campaign.arms,
        unpack_values(ledger.get("values", b"")),
        {
            measure: Counter({arm.decode(): int(n) for arm, n in pairs(flat).items()})
            for measure, flat in zip(TOTALS, totals, strict=True)
        },
        counts,
        recent=[_of_known_arms(unpack_cells(recent), len(campaign.arms))],
        folded_at=int(ledger.get("folded_at", 0)),
        read_to=int(ledger.get("read_to", 0)),
        removed=campaign.removed_numbers,
        claims=_claims(claims, len(campaign.arms)),
    )
    by_name = dict(zip(TABLES, tables, strict=True))
    state = StoredState(
        tally,
        now,
        written_at=int(ledger.get("written_at", 0)),
        remembered=remembered,
        forgotten_through=int(ledger.get("forgotten_through", 0)),
        incomplete="incomplete" in ledger,
        baselines=json.loads(ledger.get("baselines", b"[{},{}]")),
        exists="server" in ledger,
        checkpoint=json.loads(ledger.get("checkpoint", b"null")),
        applied=applied,
        fold_id=ledger.get("fold", b""),
        recent_fields=recent,
        has_more_recent=bool(flat_recent[0]),
        starts={name: unpack_starts(table[0]) for name, table in by_name.items()},
    )
    return state, {name: table[1:] for name, table in by_name.items()}


def _claims(packed: bytes, arms: int) -> Claims:
    """Those that name a newer arm are not for the definition that was read."""
    claims = Claims.model_validate_json(packed) if packed else NO_CLAIMS
    return claims if not packed or claims.highest_arm < arms else NO_CLAIMS


def _of_known_arms(table: AnyTable, arms: int) -> AnyTable:
    """An arm may have been added since the definition was read."""
    if not len(table):
        return table
    known = table["arm"] < arms
    if "rival" in table:
        known &= table["rival"] <= arms
    return table if known.all() else table.where(known)


def read_totals(redis: Connection, campaigns: Sequence[Campaign]) -> list[dict[str, int]]:
    """Shows and clicks over all arms: cheap enough for a thousand campaigns at a time."""
    keys = [campaign_key(redis.namespace, c.name, m) for c in campaigns for m in CLICK_TOTALS]
    replies = iter(redis.command_all([("HVALS", key) for key in keys]))
    return [{m: sum(map(int, next(replies))) for m in CLICK_TOTALS} for _ in campaigns]
