"""The steps of a repair: plan, claim, draft, and only for the topics' tail, fence and swap.

Workers do not count a fenced campaign's feedback. They pass it over, since a later reading of the
topic will find it. Only while a repair is about to end do they hold it back instead, and the swap
is refused once that hold has run out. So each record is in the draft or is counted after it.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

from schemas.campaign import Campaign
from schemas.errors import UnavailableError, UserError
from worker.kafka.admin import Admin
from worker.kafka.topics import find_layout
from worker.replay.coverage import Retained, needed_from
from worker.replay.frontier import Frontier, read_frontier, wait_for_workers
from worker.replay.join import Join, OnProgress
from worker.replay.rewrite import Rewrite, Rewritten, Task
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.draft import ClaimLostError, Draft, read_repairs
from worker.store.migrations import migrate_campaign
from worker.store.presence import redis_now
from worker.store.states import read_without_tables

_SHORT_PASS_SECONDS = 0.5
# Each try at the tail gets longer than the last.
_HOLDS_MS = (10_000, 10_000, 20_000, 40_000, 80_000)
# A rebuild fences campaigns that were working, so it takes few at a time.
_MOST_FENCED_BY_A_REBUILD = 50


class Repair:
    """A campaign that cannot be repaired is noted in `refused`, and the others go on."""

    def __init__(
        self,
        redis: Connection,
        admin: Admin,
        owner: str,
        recount_all: bool,
        accept_loss: bool = False,
    ) -> None:
        self.done: list[Rewritten] = []
        self.refused: dict[str, UserError | ClaimLostError] = {}
        self._redis = redis
        self._admin = admin
        self._owner = owner
        self._recount_all = recount_all
        self._accept_loss = accept_loss
        self._definitions = Definitions(redis)
        self._layout = find_layout(admin)
        self._drafts: dict[str, Draft] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(UnavailableError):
            for name, draft in self._drafts.items():
                refusal = self.refused.get(name)
                draft.give_up(str(refusal) if isinstance(refusal, UserError) else "")

    def tasks(self, campaigns: Sequence[Campaign]) -> list[Task]:
        retained, tasks = Retained(self._admin, self._layout), []
        for campaign in campaigns:
            with self._noting_refusal(campaign.name):
                tasks.append(self._task(campaign, retained))
        return tasks

    def _task(self, campaign: Campaign, retained: Retained) -> Task:
        stored, everything = self._stored(campaign.name), needed_from(self._layout, campaign)
        recounts = self._recount_all and not retained.gaps(everything)
        # A state that is added to must stand still.
        if not recounts and (draft := self._drafts.get(campaign.name)):
            draft.fence()
        state = read_without_tables(self._redis, campaign)
        has_state = stored and stored.generation == campaign.generation and state.exists
        if recounts or not has_state:
            task = Task(campaign, state if has_state else None, False, everything)
        else:
            needed = needed_from(self._layout, campaign, state.checkpoint)
            task = Task(campaign, state, True, needed)
        if (gaps := retained.gaps(task.needed)) and not self._accept_loss:
            raise UserError(
                f"{gaps[0].name} no longer holds all that {campaign.name!r} needs. Restore "
                "a newer backup of Redis, or run `adbandit rebuild --accept-loss` on it to go on "
                "with incomplete counts"
            )
        return task._replace(incomplete=bool(gaps))

    def _stored(self, name: str) -> Campaign | None:
        if stored := self._definitions.get(name):
            return stored
        migrate_campaign(self._redis, name)
        return self._definitions.get(name)

    def take_over(self, campaign: Campaign) -> bool:
        """Claim it from whoever has it. False if it is refused."""
        with self._noting_refusal(name := campaign.name):
            while not self.claim(campaign, read_repairs(self._redis, [name])[0].repairer):
                pass
        return name not in self.refused

    def claim(self, campaign: Campaign, taking_over_from: str) -> bool:
        """Become the campaign's repairer, and put its newest definition in place."""
        stored, draft = self._stored(campaign.name), Draft(self._redis, campaign.name, self._owner)
        if stored and stored.generation < campaign.generation:
            self._definitions.remove(stored)
            stored, taking_over_from = None, ""
        # Another worker may have finished the catch-up since it was found to be needed.
        if not draft.claim(taking_over_from, None if self._recount_all else campaign):
            return False
        self._drafts[campaign.name] = draft
        if not stored or stored.version < campaign.version:
            draft.fence()
            self._definitions.save(campaign, replacing=stored)
        return True

    @contextmanager
    def read(self, tasks: Sequence[Task], on_progress: OnProgress | None = None) -> Iterator[Join]:
        """All that the topics now hold of what the plans need."""
        admin, layout = self._admin, self._layout
        with Join(admin, layout, [task.campaign for task in tasks]) as join:
            starts = Retained(admin, layout).earliest(task.needed for task in tasks)
            join.read(starts, admin.readable_ends(layout.decisions, layout.feedback), on_progress)
            yield join

    def finish(self, join: Join, claimed: Sequence[Campaign]) -> None:
        if self._recount_all:
            # If some worker would keep the fence up, that is better found out before it is set.
            wait_for_workers(self._redis, self._admin)
        # They are planned again, since history may have expired while it was read.
        tasks = self.tasks(claimed)
        if tasks:
            join.require_read_from(
                Retained(self._admin, self._layout).earliest(task.needed for task in tasks)
            )
        if join.undecoded:
            tasks = [task._replace(incomplete=True) for task in tasks]
        rewrites = [Rewrite(self._redis, self._drafts[p.campaign.name], p) for p in tasks]

        # Each pass takes in what arrived during the last, until that is little or gets no less.
        took = before = math.inf
        while rewrites and _SHORT_PASS_SECONDS < took <= before:
            began = time.monotonic()
            rewrites, _ = self._advance(join, rewrites)
            took, before = time.monotonic() - began, took
        if not self._accept_loss:
            for rewrite in rewrites:
                with self._noting_refusal(rewrite.campaign.name):
                    if join.undecoded:
                        raise join.undecoded
                    rewrite.refuse_partial_counts()

        step = _MOST_FENCED_BY_A_REBUILD if self._recount_all else max(len(claimed), 1)
        for first in range(0, len(rewrites), step):
            self._swap(join, rewrites[first : first + step])

    def _swap(self, join: Join, rewrites: list[Rewrite]) -> None:
        for hold_ms in _HOLDS_MS:
            for rewrite in (rewrites := self._unfinished(rewrites)):
                with self._noting_refusal(rewrite.campaign.name):
                    self._drafts[rewrite.campaign.name].fence(hold_ms)
            if not rewrites:
                return
            wait_for_workers(self._redis, self._admin)
            rewrites, frontier = self._advance(join, self._unfinished(rewrites))
            for rewrite in rewrites:
                with self._noting_refusal(name := rewrite.campaign.name):
                    if result := rewrite.put_in_place(frontier):
                        self.done.append(result)
                        del self._drafts[name]
        if self._unfinished(rewrites):
            raise UnavailableError("the topics grow faster than the repair can read them")

    def _advance(self, join: Join, rewrites: list[Rewrite]) -> tuple[list[Rewrite], Frontier]:
        """Bring the drafts up to the topics' present ends."""
        frontier = read_frontier(self._admin, self._layout, redis_now(self._redis))
        if find_layout(self._admin) != self._layout:
            raise UnavailableError("the topics have changed during the repair")
        starts = join.read_to
        join.read(starts, frontier.ends)
        if Retained(self._admin, self._layout).gaps(starts):
            raise UnavailableError("records expired from Kafka before the repair could read them")
        # The definitions are read after the decisions, which may name arms that were just added.
        stored = self._definitions.load(rewrite.campaign.name for rewrite in rewrites)
        for rewrite in rewrites:
            with self._noting_refusal(rewrite.campaign.name):
                rewrite.advance(join, stored.get(rewrite.campaign.name), frontier)
        return self._unfinished(rewrites), frontier

    def _unfinished(self, rewrites: list[Rewrite]) -> list[Rewrite]:
        names = self._drafts.keys() - self.refused.keys()
        return [rewrite for rewrite in rewrites if rewrite.campaign.name in names]

    @contextmanager
    def _noting_refusal(self, name: str) -> Iterator[None]:
        try:
            yield
        except (UserError, ClaimLostError) as error:
            self.refused[name] = error
