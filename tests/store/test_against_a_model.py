"""Any order of impressions, feedback, replays, folds and forgetting must match a plain model of
the documented rules, and a recount."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations_with_replacement

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.store.bench import ARMS, Bench
from worker.core.model import NO_ARM, UNIT_WEIGHT
from worker.core.outcomes import HINTS
from worker.core.tally import Tally
from worker.replay.compare import compare
from worker.replay.join import Published
from worker.replay.recount import Recount

IDS = "abcd"
ids = st.sampled_from(IDS)
partitions = st.integers(0, 2)
WINDOW, GRACE, MAX_AGE, EARLY, SKEW = 1_800_000, 600_000, 300_000, 60_000, 5_000
CONVERSION_WINDOW = 2 * WINDOW
DELAYS = [WINDOW + 1, 0, 999, 1500, 70_000, WINDOW, WINDOW + GRACE, WINDOW + GRACE + 1]
DELAYS += [CONVERSION_WINDOW + 1, CONVERSION_WINDOW + GRACE + 1]
CONTEXT = {"device": "category", "age": [30]}


def viewer_of(id_, arm):
    """Each id and arm has another mix of what makes a stored decision long."""
    context = {"a": {"device": "tv", "age": 40}, "b": {"age": 20}}.get(id_)
    restricted = id_ in "ac" and arm != NO_ARM
    return {
        "segment": "de" * (arm % 2),
        "context": context,
        "rival": 2 if restricted else NO_ARM,
        "weight": {"a": 250, "b": 4000}.get(id_, UNIT_WEIGHT),
    }


@dataclass
class Expected:
    answer: object
    arm: str | None
    decided_at: int
    feedback_from: int
    stale: bool
    withdrawn: bool
    earns: bool
    clicked: bool = False
    conversions: list = field(default_factory=list)
    """Whether it needs a click, its event id, its arrival and its value."""

    @property
    def needed_until(self):
        return (
            self.decided_at + (CONVERSION_WINDOW if self.earns and self.clicked else WINDOW) + GRACE
        )

    def orders(self):
        """The values of the copies of each one that counts, the first to arrive in front."""
        copies = defaultdict(list)
        for needs_click, event_id, _, value in sorted(
            self.conversions, key=lambda c: (c[2], -c[3])
        ):
            if self.clicked or not needs_click:
                copies[event_id].append(value)
        return list(copies.values())


class Store(RuleBasedStateMachine):
    def __init__(self, connection, clock, seen, conversion_window):
        super().__init__()
        self.bench = Bench(connection, context=CONTEXT, conversion_window=conversion_window)
        self.clock, self.seen = clock, seen
        self.workers = [self.bench.handle, self.bench.another_worker()]
        self.read_to = 0
        self.history, self.remembered = defaultdict(list), {}
        self.feedback_sent, self.unmatched = defaultdict(list), defaultdict(list)
        self.batches, self.outcomes = [], Counter()

    @rule(
        batch=st.lists(
            st.tuples(ids, st.sampled_from([0, 1, 2, NO_ARM]), st.booleans(), st.booleans()),
            min_size=1,
        ),
        partition=partitions,
    )
    def impressions(self, batch, partition):
        now = self.bench.now()
        arrivals = [max(now - 400_000 * waited, self.read_to) for _, _, waited, _ in batch]
        impressions = [
            self.bench.impression(id_, arm, at, partition, held, **viewer_of(id_, arm))
            for (id_, arm, _, held), at in zip(batch, arrivals, strict=True)
        ]
        answers = self.bench.decide(*impressions, handle=self.workers[partition % 2])
        self.batches.append(
            lambda: self.bench.decide(*impressions, handle=self.workers[partition % 2])
        )
        for (id_, arm, _, _), at, answer in zip(batch, arrivals, answers, strict=True):
            if id_ not in self.remembered:
                assert answer.show.arm == arm
                self._expect(id_, None if arm == NO_ARM else ARMS[arm], at, answer)
            first = self.remembered[id_].answer
            assert (answer.shows, answer.identity) == (first.shows, first.identity)

    def _expect(self, id_, arm, arrived, answer):
        show = answer.show
        earliest = min(arrived, show.decided_at) - EARLY
        before = self.unmatched[id_]
        new = Expected(
            answer,
            arm,
            show.decided_at,
            feedback_from=max([earliest, *(at + 1 for _, at in before)]),
            stale=show.decided_at - arrived > MAX_AGE,
            withdrawn=any(kind == "not_shown" and at >= earliest for kind, at in before),
            earns=bool(self.bench.campaign.conversion_ms),
        )
        assert show.feedback_from == new.feedback_from
        self.seen.update(["id decided again"] * len(self.history[id_]))
        self.history[id_].append(new)
        self.remembered[id_] = new

    @rule(
        id_=ids,
        kind=st.sampled_from(
            ["click", "click", "click", "not_shown", "skipped", *["conversion"] * 3]
        ),
        delay=st.sampled_from(DELAYS),
        happened_after=st.sampled_from([0, None, 1500, WINDOW, WINDOW + 1, -(10**9)]),
        partition=partitions,
        order=st.sampled_from([("", 0), ("", 5), ("x", 7), ("x", 9), ("y", 10**15)]),
    )
    def feedback(self, id_, kind, delay, happened_after, partition, order):
        decision = self.remembered.get(id_)
        shown_at = decision.decided_at if decision else self.bench.now()
        at = happened = max(shown_at + delay * bool(decision), self.read_to)
        if happened_after is not None:
            happened = min(shown_at + happened_after, at)
        self.clock.advance(at + 1 - self.bench.now())
        record = self.bench.click(id_, kind, at, happened, partition)
        record = record._replace(event_id=order[0], value=order[1])
        self.bench.feedback(record, handle=self.workers[partition % 2])
        self.batches.append(lambda: self.bench.feedback(record, handle=self.workers[partition % 2]))
        self.feedback_sent[id_].append(record)

        if kind == "conversion":
            self._convert(decision, record)
        if kind == "skipped":
            self.outcomes["skipped"] += 1
        elif not decision or not decision.feedback_from <= at <= shown_at + WINDOW + GRACE:
            self.unmatched[id_].append((kind, at))
            self.outcomes["unmatched"] += kind == "click"
        elif kind == "conversion":
            pass
        elif kind == "not_shown":
            decision.withdrawn = True
        elif (happened if happened >= decision.feedback_from else at) > shown_at + WINDOW:
            self.outcomes["late"] += 1
        else:
            self.seen.update(["credited after the window"] * (at > shown_at + WINDOW))
            self.seen.update(["click on no ad"] * (decision.arm is None))
            self.outcomes["duplicate" if decision.clicked else "credited"] += 1
            decision.clicked = True

    def _convert(self, decision, record):
        self.outcomes["skipped"] += 1
        if decision and decision.earns and (at := record.appended) >= decision.feedback_from:
            happened = record.happened if record.happened >= decision.feedback_from else at
            age, delay = happened - decision.decided_at, at - decision.decided_at
            needs_click = age > WINDOW or delay > WINDOW + GRACE
            if age <= CONVERSION_WINDOW and delay <= CONVERSION_WINDOW + GRACE:
                self.seen.update(["order after the window"] * (needs_click and decision.clicked))
                decision.conversions.append((needs_click, record.event_id, at, record.value))

    @rule(back=st.integers(1, 5))
    def replay(self, back):
        for batch in self.batches[-back:]:
            batch()

    @rule()
    def fold(self):
        self.bench.fold()

    @rule(wait=st.sampled_from([0, 70_000, WINDOW + GRACE + 2 * SKEW]))
    def forget(self, wait):
        self.clock.advance(wait)
        self.read_to = self.bench.now()
        self.bench.forget(self.read_to, self.read_to)
        self.remembered = {
            id_: decision
            for id_, decision in self.remembered.items()
            if decision.needed_until >= self.read_to - SKEW
        }

    @invariant()
    def matches_the_model(self):
        state = self.bench.state()
        in_time = [d for own in self.history.values() for d in own if not d.stale]
        counted = [d for d in in_time if d.arm and not d.withdrawn]
        assert +state.tally.totals["shown"] == Counter(d.arm for d in counted)
        assert +state.tally.totals["clicks"] == Counter(d.arm for d in counted if d.clicked)
        revenue = Counter()
        for d in counted:
            revenue[d.arm] += sum(copies[0] for copies in d.orders())
        assert +state.tally.totals["revenue"] == +revenue
        assert +state.tally.totals["conversions"] == Counter(
            d.arm for d in counted for _ in d.orders()
        )
        tally = state.as_last_written()
        pairs = Counter(
            (d.answer.show.arm, *pair)
            for d in counted
            for pair in combinations_with_replacement(d.answer.show.context, 2)
        )
        assert {
            tuple(row[:3]): row[3] for row in tally.pairs.rows("arm", "value", "other", "shown")
        } == pairs
        weights = [d.answer.show.weight - UNIT_WEIGHT for d in counted]
        assert tally.timeline["extra_weight"].sum() == sum(weights)
        duels = [d.answer.show for d in counted if d.clicked and d.answer.show.rival == 2]
        points = [500_000 * UNIT_WEIGHT // show.weight for show in duels if show.arm != 2]
        assert tally.timeline["wins"][tally.timeline["basket"] == 0].sum() == sum(points)
        assert state.remembered == len(self.remembered)
        expected = self.outcomes + Counter(
            stale=sum(map(len, self.history.values())) - len(in_time),
            no_arm=sum(not d.arm for d in in_time),
            not_shown=sum(bool(d.arm and d.withdrawn) for d in in_time),
        )
        orders = [copies for own in self.history.values() for d in own for copies in d.orders()]
        expected += Counter(
            conversion_credited=len(orders),
            conversion_duplicate=sum(len(copies) - 1 for copies in orders),
        )
        expected -= Counter(skipped=sum(map(len, orders)))
        assert {o: n for o, n in state.tally.outcomes.items() if n and o not in HINTS} == expected

    def teardown(self):
        """It must also match a recount, which reads the feedback in another order."""
        state = self.bench.state()
        recount = Recount(self.bench.campaign, Tally(ARMS, state.tally.values), state.now)

        def names(show):
            rival = None if show.rival == NO_ARM else ARMS[show.rival]
            arm = None if show.arm == NO_ARM else ARMS[show.arm]
            return [(arm, rival)], [state.tally.values.names[number - 1] for number in show.context]

        for id_ in IDS:
            published = [
                Published(d.answer, id_, *names(d.answer.show), 0, 0) for d in self.history[id_]
            ]
            recount.add(None, published, reversed(self.feedback_sent[id_]))
        assert compare(state.tally, recount.tally()) == []


@pytest.mark.parametrize("window", [None, "1h"])
def test_the_store_against_a_plain_model(connection, clock, window, request):
    # The scripts' logic is the same on every server, so the other versions get a shorter search.
    examples = 15 if request.node.get_closest_marker("extra") else 70
    limits = settings(max_examples=examples, stateful_step_count=40)
    run_state_machine_as_test(partial(Store, connection, clock, Counter(), window), settings=limits)


def test_the_model_holds_in_cases_that_chance_may_miss(connection, clock):
    store = Store(connection, clock, Counter(), "1h")
    for step in (
        lambda: store.impressions([("a", 0, False, False), ("b", NO_ARM, False, False)], 0),
        lambda: store.impressions([("c", 2, False, False)], 0),
        lambda: store.feedback("b", "click", 999, None, 0, ("", 0)),
        lambda: store.feedback("a", "click", WINDOW + 1, 1500, 1, ("", 0)),
        lambda: store.forget(WINDOW // 2),
        lambda: store.feedback("a", "conversion", WINDOW + GRACE + 1, None, 2, ("x", 7)),
        lambda: store.forget(70_000),
        lambda: store.impressions([("a", 1, False, False), ("c", 1, False, False)], 1),
    ):
        step()
        store.matches_the_model()
    store.teardown()
    assert store.seen.keys() == {
        "id decided again",
        "credited after the window",
        "click on no ad",
        "order after the window",
    }
