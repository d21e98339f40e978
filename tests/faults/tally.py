"""The suite's own count, made from the topics by the documented rules and none of the product."""

import json
from collections import Counter, defaultdict
from datetime import datetime
from functools import cache
from itertools import combinations_with_replacement

from tests.support.tallies import named_pairs

OUTCOMES = ("credited", "duplicate", "late", "unmatched")


def _ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


@cache
def _shared(values):
    """A long run has a million shows, and far fewer kinds of viewer."""
    return values


class Show:
    __slots__ = (
        "arm",
        "at",
        "clicked",
        "ends",
        "opens",
        "points",
        "source",
        "stale",
        "values",
        "weight",
        "withdrawn",
    )

    def __init__(self, decision):
        self.arm, self.stale = decision["arm"], decision["stale"]
        self.at, self.ends = _ms(decision["decided_at"]), _ms(decision["window_ends_at"])
        self.opens = _ms(decision["feedback_from"])
        self.source = tuple(decision["source"].values())
        self.clicked, self.withdrawn = False, decision["not_shown"]
        values = decision.get("context", {}) | {"segment": decision["segment"]}
        known = frozenset(value for value in values.items() if value[1])
        self.values, self.weight = _shared(known), round(1000 * decision.get("weight", 1))
        is_duel = decision.get("rival", self.arm) != self.arm
        self.points = is_duel * round(10**6 * (1 - decision["probability"]) * 1000 / self.weight)

    @property
    def closes(self):
        return self.ends + min(max(self.ends - self.at, 10_000), 600_000)


def _events(world, topic):
    for record in world.records(topic):
        event = json.loads(record.value)
        yield (event["campaign"], event["impression_id"]), event, record.timestamp


def _pairs(counted):
    pairs = defaultdict(lambda: (0, 0))
    for show in counted:
        for pair in combinations_with_replacement(show.values, 2):
            shown, clicks = pairs[show.arm, frozenset(pair)]
            pairs[show.arm, frozenset(pair)] = shown + 1, clicks + show.clicked
    return pairs


def find_errors(world, campaigns, redis_lost_writes):
    """Each way in which Redis or the decisions differ from what the topics imply."""
    errors, shows, answered = [], defaultdict(list), set()
    for key, decision, _ in _events(world, world.topics.decisions):
        answered.add(key)
        if decision["arm"] is None:
            continue
        show, earlier = Show(decision), shows[key]
        if any((show.at, show.source, show.arm) == (s.at, s.source, s.arm) for s in earlier):
            continue
        if not earlier or show.at > earlier[-1].closes:
            earlier.append(show)
        elif not redis_lost_writes:
            errors.append(f"two ads: {key}")
    asked = {key for key, _, _ in _events(world, world.topics.impressions)}
    errors += [f"never answered: {key}" for key in asked - answered]
    errors += [f"never asked: {key}" for key in answered - asked]

    outcomes = defaultdict(Counter)
    for key, event, appended in _events(world, world.topics.feedback):
        show = next((show for show in shows.get(key, ()) if appended <= show.closes), None)
        if event.get("type") == "not_shown":
            if show and appended >= show.opens:
                show.withdrawn = True
        elif not show or appended < show.opens:
            outcomes[key[0]]["unmatched"] += 1
        elif appended > show.ends:
            outcomes[key[0]]["late"] += 1
        else:
            outcomes[key[0]]["duplicate" if show.clicked else "credited"] += 1
            show.clicked = True

    for name in campaigns:
        counted = [
            show
            for (campaign, _), own in shows.items()
            for show in own
            if campaign == name and not show.stale and not show.withdrawn
        ]
        held = world.outcomes(name)
        for what, in_redis, expected in (
            ("shown", world.counts("shown", name), Counter(s.arm for s in counted)),
            ("clicks", world.counts("clicks", name), Counter(s.arm for s in counted if s.clicked)),
            ("outcomes", {o: held[o] for o in OUTCOMES if o in held}, outcomes[name]),
        ):
            if in_redis != dict(expected):
                errors.append(f"{what} of {name}: Redis has {in_redis}, not {dict(expected)}")
        tally = world.state(name).as_last_written()
        if unequal := named_pairs(tally).items() ^ _pairs(counted).items():
            errors.append(f"pairs of {name}: {len(unequal)} differ, such as {unequal.pop()}")
        for measure, expected in (
            ("extra_weight", sum(show.weight - 1000 for show in counted)),
            ("wins", sum(show.points for show in counted if show.clicked)),
        ):
            if (in_redis := tally.timeline[measure].sum()) != expected:
                errors.append(f"{measure} of {name}: Redis has {in_redis}, not {expected}")
    return errors
