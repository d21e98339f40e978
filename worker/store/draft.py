"""A repair's writes. They go to draft keys, and take effect all at once."""

import json
import uuid
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

from schemas.campaign import Campaign
from schemas.errors import UnavailableError, UserError
from worker.core.model import Decision
from worker.core.rules import Early
from worker.core.table import CLICK_TOTALS, Ints, Table
from worker.core.tally import Tally
from worker.store.connection import Connection
from worker.store.decisions import expiry_chunk
from worker.store.definitions import version_tag
from worker.store.early import pack_early
from worker.store.keys import CAMPAIGN_KEYS, KEY_INDEX, campaign_key, keys_with_draft
from worker.store.ledger import count_field, offset_field, pack_values
from worker.store.merging import Merger
from worker.store.packed_decisions import pack_decisions
from worker.store.scripts import MOST_IDS_PER_CALL, Argument, commands, packed
from worker.store.slices import TABLES, pack_starts, slice_field, unpack_starts
from worker.store.states import StoredState
from worker.store.tables import Field, OvertakenError, in_writes, read_slices

_DRAFT = {name: key_index + len(CAMPAIGN_KEYS) for name, key_index in KEY_INDEX.items()}

Release = Literal["lifted", "late", "merged"]
"""The fence stays if the hold has ended before the swap, or if the swap took too many steps to be
sure that it had not. Only in the second case is the draft in place."""


class ClaimLostError(UnavailableError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"the repair of {name!r} was overtaken by another, by a restart or by a deletion"
        )


class RepairStatus(NamedTuple):
    repairer: str
    """Empty if nobody has claimed the campaign."""
    fence: str | None
    """None while counting goes on. Otherwise what an operator must do about it, if anything."""


def read_repairs(redis: Connection, names: Iterable[str]) -> list[RepairStatus]:
    keys = [campaign_key(redis.namespace, name, "campaign") for name in names]
    replies = redis.command_all([("HMGET", key, "repairer", "fence") for key in keys])
    return [
        RepairStatus((repairer or b"").decode(), None if fence is None else fence.decode())
        for repairer, fence in replies
    ]


def end_hold(redis: Connection, name: str) -> None:
    """Make a repair that is about to end wait for the workers and read the topics once more."""
    redis.command("HDEL", campaign_key(redis.namespace, name, "campaign"), "hold_until")


class Draft:
    def __init__(self, redis: Connection, name: str, repairer: str) -> None:
        self._redis = redis
        self._name = name
        self._keys = keys_with_draft(redis.namespace, name)
        self._repairer = repairer

    def claim(self, taking_over_from: str, unless_writable: Campaign | None = None) -> bool:
        arguments = self._repairer, taking_over_from, version_tag(unless_writable)
        reply = self._redis.call("claim", self._keys, *arguments)
        if reply == b"retrying":
            raise UserError(
                f"dead letters of {self._name!r} are being retried: rebuild it once that has "
                "ended, or five minutes after it was interrupted"
            )
        if reply:
            self._finish_merging()
        return bool(reply)

    def fence(self, hold_ms: int = 0) -> None:
        self._call("fence", hold_ms)

    def give_up(self, advice: str = "") -> None:
        self._redis.call("give_up", self._keys, self._repairer, advice)

    def remember(self, decisions: Iterable[tuple[bytes, Decision]]) -> None:
        """They must come in the order in which they can be forgotten."""
        decisions = iter(decisions)
        while some := dict(islice(decisions, MOST_IDS_PER_CALL)):
            flat = pack_decisions(some)
            writes = commands("HSET", _DRAFT["decisions"], zip(flat[::2], flat[1::2], strict=True))
            writes += commands("RPUSH", _DRAFT["expiry"], [[expiry_chunk(some)]])
            self._call("draft", packed(writes))

    def remember_early(self, early: Early) -> None:
        """This needs no draft: it changes no count, and is true whether or not the repair ends."""
        self._write("ZADD", KEY_INDEX["early"], pack_early(early), "GT")

    def copy_tables(self) -> None:
        """Begin with the campaign's own, which must be fenced. Its recent counts stay with it."""
        key = self._keys[KEY_INDEX["tables"] - 1]
        for name, starts in self._starts(key).items():
            slices = read_slices(self._redis, key, name, starts)
            self._write_tables((slice_field(name, s.start), s.pack()) for s in slices)
            self._write_tables([(name, pack_starts(starts))])

    def fold(self, tally: Tally, viewers: Sequence[Ints]) -> None:
        """Add the tally's recent rows and these viewers to the draft's tables."""
        key = self._keys[_DRAFT["tables"] - 1]
        starts = self._starts(key)
        # Tables that were copied may be from a version that did not note when it folded them.
        second = max([tally.folded_at, *starts["timeline"]])
        merger = Merger(partial(read_slices, self._redis, key), starts, tally)
        self._write_tables(merger.fields(Table.joined(*tally.recent), viewers, second))
        self._write("HDEL", _DRAFT["tables"], zip(merger.emptied))

    def _starts(self, key: str) -> dict[str, list[int]]:
        found = self._redis.command("HMGET", key, *TABLES)
        return dict(zip(TABLES, map(unpack_starts, found), strict=True))

    def _write_tables(self, fields: Iterable[Field]) -> None:
        try:
            for some, _ in in_writes(fields):
                self._write("HSET", _DRAFT["tables"], some)
        except OvertakenError:
            raise ClaimLostError(self._name) from None

    def set_state(self, state: StoredState) -> None:
        """All but the tables of its tally."""
        tally = state.tally
        for measure, totals in tally.totals.items():
            if measure in CLICK_TOTALS or totals:
                self._write("HSET", _DRAFT[measure], [(arm, totals[arm]) for arm in tally.arms])
        ledger: dict[str, Argument] = {
            **pack_values(tally.values),
            "folded_at": tally.folded_at,
            "read_to": tally.read_to,
            "forgotten_through": state.forgotten_through,
            "baselines": json.dumps(state.baselines, separators=(",", ":")),
            "checkpoint": json.dumps(state.checkpoint),
            "fold": uuid.uuid4().hex,
        }
        if state.incomplete:
            ledger["incomplete"] = 1
        ledger |= {count_field(*count): n for count, n in tally.counts.items()}
        for topic_id, offsets in state.applied.items():
            ledger |= {offset_field(topic_id, p): n for p, n in offsets.items()}
        self._write("HSET", _DRAFT["ledger"], ledger.items())

    def put_in_place(self, holds: Literal["nothing", "changed", "everything"]) -> Release:
        """`holds` says which of the remembered decisions the draft has."""
        reply = self._call("release", holds)
        if reply == b"merging":
            self._finish_merging()
            return "merged"
        return "lifted" if reply == b"ok" else "late"

    def _finish_merging(self) -> None:
        while self._call("merge") == b"merging":
            pass

    def _write(
        self, name: str, key_index: int, rows: Iterable[tuple[Argument, ...]], *options: str
    ) -> None:
        for command in commands(name, key_index, rows, *options):
            self._call("draft", packed([command]))

    def _call(self, script: str, *arguments: Argument) -> object:
        if not (reply := self._redis.call(script, self._keys, self._repairer, *arguments)):
            raise ClaimLostError(self._name)
        return reply
