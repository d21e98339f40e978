"""The bytes of a saved `Bandit`. docs/storage.md describes them."""

import gzip
import zlib
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import msgpack
import numpy as np

from adbandit.in_process.memory import Chunk, InMemory
from schemas.campaign import Campaign
from worker.core.claims import Claims
from worker.core.context import Values, Waiting
from worker.core.periods import FOLDINGS
from worker.core.state import State
from worker.core.table import AnyTable, Columns, Pairs, Table
from worker.core.tally import Tally
from worker.store.packed_decisions import pack_decisions, unpack_decision

FORMAT = 3
_MARK, _WHOLE_NUMBERS = "adbandit", np.dtype("<i8")


@dataclass
class Stream:
    """How far a `Bandit` has come in its impressions, or in its feedback."""

    records: int = 0
    latest: int = 0
    """The time of the last one, in epoch milliseconds."""


@dataclass
class Setup:
    """What a `Bandit` holds beside its campaign and its counts."""

    seed: int | None
    is_named: bool
    left_out: list[str] = field(default_factory=list)
    """The arms that are paused only because `set` was given a list without them."""
    impressions: Stream = field(default_factory=Stream)
    feedback: Stream = field(default_factory=Stream)


class Saved(NamedTuple):
    campaign: Campaign
    setup: Setup
    store: InMemory


def pack(saved: Saved) -> bytes:
    campaign, setup, store = saved
    state = store.state(0)
    tally, decisions = state.as_last_written(), pack_decisions(store.decisions)
    fields = {
        _MARK: FORMAT,
        "campaign": campaign.model_dump_json(),
        # A seed can be longer than msgpack's whole numbers.
        "setup": asdict(setup) | {"seed": None if setup.seed is None else str(setup.seed)},
        "values": tally.values.names,
        "waiting": [*store.waiting.counts.items()],
        "totals": tally.totals,
        "counts": [*tally.counts.items()],
        "tables": {name: _pack_table(getattr(tally, name)) for name in (*FOLDINGS, "pairs")},
        "claims": tally.claims.model_dump_json(),
        "folded_at": tally.folded_at,
        "read_to": store.tally.read_to,
        "written_at": state.written_at,
        "forgotten_through": state.forgotten_through,
        "baselines": state.baselines,
        "decisions": dict(zip(decisions[::2], decisions[1::2], strict=True)),
        "early": store.early,
        "expiry": store.expiry,
    }
    # Its checksum is what finds a file that is damaged or cut short.
    return gzip.compress(msgpack.packb(fields), compresslevel=1, mtime=0)


def unpack(packed: bytes) -> Saved:
    """Raises ValueError unless `pack` made these bytes. Nothing in them is ever run."""
    try:
        fields = msgpack.unpackb(gzip.decompress(packed), strict_map_key=False)
        if (found := fields[_MARK]) <= FORMAT:
            return _saved(fields)
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, LookupError, TypeError):
        raise ValueError("it is not a saved Bandit, or it is damaged") from None
    raise ValueError(f"it has format v{found}, which needs a later version of adbandit")


def _saved(fields: dict[str, Any]) -> Saved:
    campaign, tables = Campaign.model_validate_json(fields["campaign"]), fields["tables"]
    tally = Tally(
        campaign.arms,
        Values(map(tuple, fields["values"])),
        totals={measure: Counter(per_arm) for measure, per_arm in fields["totals"].items()},
        counts=Counter({(name, label): count for (name, label), count in fields["counts"]}),
        timeline=_unpack_table(Table, tables["timeline"]),
        days=_unpack_table(Table, tables["days"]),
        cohorts=_unpack_table(Table, tables["cohorts"]),
        pairs=_unpack_table(Pairs, tables["pairs"]),
        folded_at=fields["folded_at"],
        read_to=fields["read_to"],
        claims=Claims.model_validate_json(fields["claims"]),
    )
    state = State(tally, **{n: fields[n] for n in ("written_at", "forgotten_through", "baselines")})
    decisions = {digest: unpack_decision(each) for digest, each in fields["decisions"].items()}
    waiting, setup = Waiting(), fields["setup"]
    waiting.note({(name, label): count for (name, label), count in fields["waiting"]})
    setup |= {name: Stream(**setup[name]) for name in ("impressions", "feedback")}
    setup["seed"] = setup["seed"] and int(setup["seed"])
    expiry = list(map(Chunk._make, fields["expiry"]))
    return Saved(
        campaign, Setup(**setup), InMemory(state, decisions, fields["early"], expiry, waiting)
    )


def _pack_table(table: Columns) -> dict[str, bytes]:
    return {name: each.astype(_WHOLE_NUMBERS).tobytes() for name, each in table.columns.items()}


def _unpack_table(kind: type[AnyTable], columns: dict[str, bytes]) -> AnyTable:
    return kind({name: np.frombuffer(each, _WHOLE_NUMBERS) for name, each in columns.items()})
