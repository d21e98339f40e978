"""A repair's writes. They go to draft keys behind a fence, and take effect all at once."""

import json
import uuid
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Literal

from schemas.campaign import Campaign
from schemas.errors import UnavailableError
from worker.core.model import Decision
from worker.core.rules import Early
from worker.store import layout
from worker.store.connection import Connection
from worker.store.definitions import version_tag
from worker.store.keys import CAMPAIGN_KEYS, PLACE, campaign_key, keys_with_draft
from worker.store.scripts import MOST_IDS_PER_CALL, Argument, command
from worker.store.states import StoredState

_DRAFT = {name: place + len(CAMPAIGN_KEYS) for name, place in PLACE.items()}


def fence_owner(redis: Connection, name: str) -> str:
    owner = redis.command("HGET", campaign_key(redis.namespace, name, "campaign"), "fence")
    return str((owner or b"").decode())


class Draft:
    def __init__(self, redis: Connection, name: str, owner: str) -> None:
        self._redis = redis
        self._name = name
        self._keys = keys_with_draft(redis.namespace, name)
        self._owner = owner

    def fence(self, taking_over_from: str, unless_writable: Campaign | None = None) -> bool:
        arguments = taking_over_from, self._owner, version_tag(unless_writable)
        return bool(self._redis.call("fence", self._keys, *arguments))

    def remember(self, decisions: Iterable[tuple[bytes, Decision]]) -> None:
        """They must come in the order in which they can be forgotten."""
        decisions = iter(decisions)
        while some := dict(islice(decisions, MOST_IDS_PER_CALL)):
            packed = layout.pack_decisions(some.values())
            self._write("HSET", _DRAFT["decisions"], list(zip(some, packed, strict=True)))
            decided_at = max(decision.show.decided_at for decision in some.values())
            until = max(decision.show.feedback_until for decision in some.values())
            self._write("RPUSH", _DRAFT["expiry"], [(layout.pack_chunk(decided_at, until, some),)])

    def remember_early(self, early: Early) -> None:
        """This needs no draft: it changes no count, and is true whether or not the repair ends."""
        self._write("ZADD", PLACE["early"], layout.pack_early(early), "GT")

    def set_state(self, state: StoredState) -> None:
        """Its tally must be folded."""
        tally = state.tally
        for measure, totals in tally.totals.items():
            self._write("HSET", _DRAFT[measure], [(arm, totals[arm]) for arm in tally.arms])
        self._write("HSET", _DRAFT["tables"], list(layout.pack_tables(tally).items()))
        ledger: dict[str, Argument] = {
            "segments": layout.pack_segments(tally.segments),
            "read_to": tally.read_to,
            "forgotten_through": state.forgotten_through,
            "checkpoint": json.dumps(state.checkpoint),
            "fold": uuid.uuid4().hex,
        }
        if state.incomplete:
            ledger["incomplete"] = 1
        ledger |= {layout.count_field(*count): n for count, n in tally.counts.items()}
        for topic_id, offsets in state.applied.items():
            ledger |= {layout.offset_field(topic_id, p): n for p, n in offsets.items()}
        self._write("HSET", _DRAFT["ledger"], list(ledger.items()))

    def put_in_place(self, holds: Literal["nothing", "changed", "everything"]) -> None:
        """And lift the fence. `holds` says which of the remembered decisions the draft has."""
        self._call("release", holds)

    def _write(
        self, name: str, place: int, rows: Sequence[tuple[Argument, ...]], *options: str
    ) -> None:
        for first in range(0, len(rows), MOST_IDS_PER_CALL):
            values = [*options, *chain(*rows[first : first + MOST_IDS_PER_CALL])]
            self._call("draft", *command(name, place, values))

    def _call(self, script: str, *arguments: Argument) -> None:
        if not self._redis.call(script, self._keys, self._owner, *arguments):
            raise UnavailableError(
                f"the repair of {self._name!r} was overtaken by another, or by a restart"
            )
