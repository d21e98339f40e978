"""What Redis holds for a campaign, in this process instead."""

import heapq
from dataclasses import replace

from schemas.campaign import Campaign
from schemas.limits import EARLY_FEEDBACK_MS
from worker.core.claims import Claims
from worker.core.model import Decision
from worker.core.rules import Early, Memory, Update
from worker.core.state import State
from worker.core.tally import Tally

_MOST_UNFOLDED, _MOST_UNFOLDED_PAIRS = 500, 500_000


class InMemory:
    """Times are epoch milliseconds."""

    def __init__(self) -> None:
        self.tally = Tally([])
        self._state = State(self.tally)
        self._decisions: dict[bytes, Decision] = {}
        self._early: Early = {}
        self._early_pruned_at = 0
        self._expiry: list[tuple[int, int, list[bytes]]] = []
        """A heap of when some decisions can be forgotten, the end of their grace, and their ids."""

    def memory(self) -> Memory:
        return Memory(self._decisions, self._early, self.tally.values, {})

    def state(self, now: int) -> State:
        now = max(now, self._state.written_at)
        tally = replace(self.tally, read_to=now)
        return replace(self._state, tally=tally, now=now, remembered=len(self._decisions))

    def write(self, update: Update, now: int) -> None:
        self._decisions |= update.decisions
        for digest, kinds in update.early.items():
            self._early.setdefault(digest, {}).update(kinds)
        self.tally.values = update.values
        self.tally.read_to = max(self.tally.read_to, update.feedback_read_to)
        self.tally.add(update.changes)
        self._state.written_at = max(self._state.written_at, now)
        self._state.move_baselines()
        unfolded_pairs = sum(map(len, self.tally.recent_pairs))
        if len(self.tally.recent) > _MOST_UNFOLDED or unfolded_pairs > _MOST_UNFOLDED_PAIRS:
            self.tally.fold(self._state.fold_second)

    def keep_claims(self, _campaign: Campaign, _read: Claims, found: Claims) -> None:
        self.tally.claims = found

    def expire_later(self, campaign: Campaign, new: dict[bytes, Decision]) -> None:
        if new:
            latest = next(reversed(new.values())).show
            due = max(latest.feedback_until, latest.decided_at + campaign.max_age)
            heapq.heappush(self._expiry, (due, latest.feedback_until, list(new)))

    def advance(self, read_to: int) -> None:
        """Take both streams as read up to this time, and forget what they can no longer name."""
        self.tally.read_to = max(self.tally.read_to, read_to)
        while self._expiry and self._expiry[0][0] < read_to:
            _, feedback_until, digests = heapq.heappop(self._expiry)
            self._state.forgotten_through = max(self._state.forgotten_through, feedback_until)
            for digest in digests:
                decision = self._decisions[digest]
                if decision.reactions and decision.needed_until >= read_to:
                    heapq.heappush(self._expiry, (decision.needed_until, feedback_until, [digest]))
                else:
                    del self._decisions[digest]
        if (oldest := read_to - EARLY_FEEDBACK_MS) > self._early_pruned_at:
            self._early = {d: at for d, at in self._early.items() if max(at.values()) >= oldest}
            self._early_pruned_at = read_to
