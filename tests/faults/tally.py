"""The suite's own count, made from the topics by the documented rules and none of the product."""

import json
from collections import Counter, defaultdict
from datetime import datetime
from decimal import Decimal
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

from tests.support.tallies import named_pairs

OUTCOMES = ("credited", "duplicate", "late", "unmatched", "skipped")
OUTCOMES += ("conversion_credited", "conversion_duplicate")


class Flight(NamedTuple):
    campaign: str
    arm: str
    starts: int
    ends: int


def _ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def _with_grace(start, end):
    return end + min(max(end - start, 10_000), 600_000)


@cache
def _shared(values):
    """A long run has a million shows, and far fewer kinds of viewer."""
    return values


class Show:
    __slots__ = ("arm", "clicked", "points", "revenue", "values", "weight", "withdrawn")

    def __init__(self, record, slot):
        def own(one, several, default=None):
            return record[several][slot - 1] if several in record else record.get(one, default)

        self.arm, self.clicked, self.revenue = own("arm", "arms"), False, ()
        self.withdrawn = record["not_shown"] or slot in record.get("not_shown_slots", ())
        values = record.get("context", {}) | {"segment": record["segment"]}
        self.values = _shared(frozenset(value for value in values.items() if value[1]))
        self.weight = round(1000 * own("weight", "weights", 1))
        is_duel, chance = (
            own("rival", "rivals", self.arm) != self.arm,
            own("probability", "probabilities"),
        )
        self.points = is_duel * round(10**6 * (1 - chance) * 1000 / self.weight)


class Decision:
    __slots__ = ("at", "earns_until", "ends", "has_user", "opens", "shows", "source", "stale")

    def __init__(self, record):
        self.at, self.ends = _ms(record["decided_at"]), _ms(record["window_ends_at"])
        self.opens, self.stale = _ms(record["feedback_from"]), record["stale"]
        earns_until = record.get("conversion_window_ends_at")
        self.earns_until, self.has_user = earns_until and _ms(earns_until), "cohort" in record
        self.source = tuple(record["source"].values())
        self.shows = [Show(record, slot + 1) for slot in range(len(record.get("arms", [None])))]

    @property
    def identity(self):
        return self.at, self.source, [show.arm for show in self.shows]

    @property
    def closes(self):
        return _with_grace(self.at, self.ends)

    @property
    def remembered_until(self):
        if self.earns_until and any(show.clicked for show in self.shows):
            return max(self.closes, _with_grace(self.at, self.earns_until))
        return self.closes

    def show(self, event):
        """The one that the feedback names, or the only one."""
        if arm := event.get("arm"):
            return next((show for show in self.shows if show.arm == arm), None)
        slot = event.get("slot") or (1 if len(self.shows) == 1 else None)
        return self.shows[slot - 1] if slot and slot <= len(self.shows) else None

    def seller(self, event):
        clicked = [show for show in self.shows if show.clicked]
        return self.show(event) or (clicked[0] if len(clicked) == 1 and not _names(event) else None)

    def earns(self, show, happened, appended):
        if not self.earns_until:
            return False
        if happened <= self.ends and appended <= self.closes:
            return True
        in_time = happened <= self.earns_until
        return show.clicked and in_time and appended <= _with_grace(self.at, self.earns_until)


def _names(event):
    return event.get("slot") or event.get("arm")


def _events(world, topic):
    for record in world.records(topic):
        event = json.loads(record.value)
        yield (event["campaign"], event["impression_id"]), event, record


def _read_decisions(world, flight, redis_lost_writes, errors):
    decisions, answered = defaultdict(list), set()
    for key, event, record in _events(world, world.topics.decisions):
        answered.add(key)
        if b"user-" in record.value:
            errors.append(f"a user's id: {key}")
        if event["arm"] is None:
            continue
        new, earlier = Decision(event), decisions[key]
        arms = [show.arm for show in new.shows]
        if len(set(arms)) < len(arms):
            errors.append(f"an ad in two slots: {key}")
        is_booked = key[0] == flight.campaign and flight.arm in arms
        if is_booked and not flight.starts <= new.at < flight.ends:
            errors.append(f"outside its flight: {key}")
        if any(new.identity == each.identity for each in earlier):
            continue
        if not earlier or new.at > earlier[-1].closes:
            earlier.append(new)
        elif not redis_lost_writes:
            errors.append(f"two ads: {key}")
    asked = {key for key, _, _ in _events(world, world.topics.impressions)}
    errors += [f"never answered: {key}" for key in asked - answered]
    errors += [f"never asked: {key}" for key in answered - asked]
    return decisions


def _apply_feedback(world, decisions, errors):
    """Returns each campaign's outcomes."""
    outcomes, conversions = defaultdict(Counter), []

    def find(key, appended):
        found = next((d for d in decisions.get(key, ()) if appended <= d.remembered_until), None)
        return found if found and appended >= found.opens else None

    for key, event, record in _events(world, world.topics.feedback):
        kind, appended = event.get("type", "click"), record.timestamp
        decision = find(key, appended)
        is_open = decision and appended <= decision.closes
        show = is_open and decision.show(event)
        if kind == "conversion":
            # They come last, since a click may have arrived after a conversion that needs it.
            conversions.append((key, event, appended, (record.partition, record.offset)))
        elif kind == "not_shown":
            for each in [show] if show else decision.shows if is_open and not _names(event) else ():
                each.withdrawn = True
        elif not show:
            outcomes[key[0]]["unmatched"] += 1
        elif appended > decision.ends:
            outcomes[key[0]]["late"] += 1
        else:
            outcomes[key[0]]["duplicate" if show.clicked else "credited"] += 1
            show.clicked = True

    orders, bad = defaultdict(list), set()
    earning = {name for (name, _), own in decisions.items() if own[0].earns_until}
    for key, event, appended, place in conversions:
        decision, value = find(key, appended), int(Decimal(str(event.get("value") or 0)) * 10**6)
        show = decision and decision.seller(event)
        stated = _ms(event["timestamp"]) if event.get("timestamp") else appended
        happened = stated if decision and decision.opens <= stated <= appended else appended
        if value < 0 and key[0] in earning:
            bad.add(place)
        if value >= 0 and show and decision.earns(show, happened, appended):
            copy = appended, -value, decision.shows.index(show)
            orders[key[0], decision, event.get("event_id")].append(copy)
        else:
            outcomes[key[0]]["skipped"] += 1
    for (name, decision, _), copies in orders.items():
        _, less_value, place = min(copies)
        decision.shows[place].revenue += (-less_value,)
        outcomes[name].update(conversion_credited=1, conversion_duplicate=len(copies) - 1)

    sources = (letter["source"] for letter in world.read(world.topics.dead_letters))
    if unequal := bad ^ {(source["partition"], source["offset"]) for source in sources}:
        errors.append(f"dead letters: {len(unequal)} differ, such as {unequal.pop()}")
    return outcomes


def _pairs(counted):
    pairs = defaultdict(lambda: (0, 0))
    for show in counted:
        for pair in combinations_with_replacement(show.values, 2):
            shown, clicks = pairs[show.arm, frozenset(pair)]
            pairs[show.arm, frozenset(pair)] = shown + 1, clicks + show.clicked
    return pairs


def _counted(decisions):
    return [show for d in decisions if not d.stale for show in d.shows if not show.withdrawn]


def _by_arm(counted, measure):
    sums = Counter()
    for show in counted:
        sums[show.arm] += measure(show)
    return sums


def find_errors(world, campaigns, flight, redis_lost_writes):
    """Each way in which Redis or the decisions differ from what the topics imply."""
    errors = []
    decisions = _read_decisions(world, flight, redis_lost_writes, errors)
    outcomes = _apply_feedback(world, decisions, errors)
    for name in campaigns:
        own = [each for key, some in decisions.items() if key[0] == name for each in some]
        counted, held = _counted(own), world.outcomes(name)
        expected = {
            "shown": _by_arm(counted, lambda show: 1),
            "clicks": _by_arm(counted, lambda show: show.clicked),
            "conversions": _by_arm(counted, lambda show: len(show.revenue)),
            "revenue": _by_arm(counted, lambda show: sum(show.revenue)),
        }
        found = {what: world.counts(what, name) for what in expected}
        expected["outcomes"] = outcomes[name]
        found["outcomes"] = {outcome: held[outcome] for outcome in OUTCOMES if outcome in held}
        for what, in_redis in found.items():
            if in_redis != (in_topics := dict(+expected[what])):
                errors.append(f"{what} of {name}: Redis has {in_redis}, not {in_topics}")

        tally = world.state(name).as_last_written()
        if unequal := named_pairs(tally).items() ^ _pairs(counted).items():
            errors.append(f"pairs of {name}: {len(unequal)} differ, such as {unequal.pop()}")
        wins, of_baskets = tally.timeline["wins"], tally.timeline["basket"] > 0
        for what, column, in_topics in (
            ("extra_weight", tally.timeline["extra_weight"], sum(s.weight - 1000 for s in counted)),
            ("wins by clicks", wins[~of_baskets], sum(s.points for s in counted if s.clicked)),
            ("wins by orders", wins[of_baskets], sum(s.points for s in counted if s.revenue)),
            ("users' shows", tally.cohorts["shown"], len(_counted(d for d in own if d.has_user))),
        ):
            if column.sum() != in_topics:
                errors.append(f"{what} of {name}: Redis has {column.sum()}, not {in_topics}")
    return errors
