"""`adbandit export`, on real servers."""

import csv
import json
import re
import signal
import socket
from collections import Counter
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest

from schemas.money import MILLIONTHS
from schemas.reading.parser import Parser
from schemas.times import epoch_ms, read_time, rfc3339
from tests.support.servers import ROOT
from tests.support.waiting import eventually
from worker.kafka.reader import read_range
from worker.pipeline.impressions import Answerer
from worker.pipeline.outbox import Outbox
from worker.pipeline.plans import Plans
from worker.pipeline.roster import Roster
from worker.store.presence import redis_now

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000


def exported(world, *options):
    """The rows, and what the command says of them."""
    file = world.folder / "spring.parquet"
    summary = world.json("export", "spring", file, *options)
    return pq.read_table(file).to_pylist(), summary


def change(world, **terms):
    world.campaigns().change("spring", lambda _: terms)


def as_in_csv(value):
    if isinstance(value, bool | list):
        return json.dumps(value, separators=(",", ":"))
    if hasattr(value, "tzinfo"):
        return rfc3339(epoch_ms(value))
    return "" if value is None else str(value)


def test_the_sums_equal_those_in_redis(world):
    world.create(arms=["old", "A"])
    world.start_worker()
    world.decide(0, "before the deletion")
    world.click(0)
    world.settle()
    world.campaigns().delete("spring")
    context = {"device": "category", "age": [18]}
    world.create(arms="ABCD", goal="revenue", holdout=0.3, context=context)
    world.create("other")

    world.click("gave up", type="not_shown")
    world.impress("no ad", eligible_arms=[])
    world.impress("stale", adbandit_first_appended_ms=1)
    world.impress(0, campaign="other")
    world.impress(*range(60), segment="de", context={"device": "phone", "age": 30})
    world.settle()
    world.impress(*range(50, 70), "gave up")
    [page] = world.decide("page", slots=3)
    change(world, context={"device": "category"})
    world.click(*range(0, 70, 5), 0, 5, "stale", "gave up", "nobody")
    world.click(1, campaign="other")
    world.click(10, 11, type="not_shown")
    world.click("page", type="not_shown", slot=1)
    happened = read_time(page["decided_at"]) + 1
    world.click("page", slot=3)
    world.click("page", slot=3, timestamp=happened)
    world.click(0, 0, 3, 10, "stale", type="conversion", value="59.90")
    for event_id, value in (("a", 0.1), ("b", 0.2), ("b", 0.2), ("bad", "free")):
        world.click("page", type="conversion", slot=3, event_id=event_id, value=value)
    world.settle()

    rows, summary = exported(world)
    for measure, amount in {
        "shown": lambda row: 1,
        "clicks": lambda row: row["clicked"],
        "conversions": lambda row: row["conversions"],
        "revenue": lambda row: row["revenue"] * MILLIONTHS,
    }.items():
        sums = Counter()
        for row in rows:
            sums[row["arm"]] += amount(row)
        assert +sums == world.counts(measure)
    totals = {"shown": 70, "clicks": 14, "conversions": 4, "revenue": 120.1}
    assert summary == totals | {
        "campaign": "spring",
        "file": str(world.folder / "spring.parquet"),
        "covered_from": None,
        "open_rows": 70,
        "rows_left_out": 0,
        "rows_without_eligible_arms": 0,
    }
    assert [row["time"] for row in rows] == sorted(row["time"] for row in rows)
    assert {row["holdout"] for row in rows} == {False, True}
    viewers = Counter((r["segment"], r["context.device"], r["context.age"]) for r in rows)
    assert viewers == {("de", "phone", "18 or more"): 58, (None, None, None): 12}

    said = world.run("export", "spring", file := world.folder / "spring.csv").stdout
    in_csv = list(csv.DictReader(file.read_text().splitlines()))
    assert in_csv == [{name: as_in_csv(value) for name, value in row.items()} for row in rows]
    second, third = (row for row in in_csv if row["impression_id"] == "page")
    assert (second["slot"], second["clicked"], second["revenue"]) == ("2", "false", "0.000000")
    assert list(third.items()) == [
        ("time", page["decided_at"]),
        ("impression_id", "page"),
        ("slot", "3"),
        ("arm", page["arms"][2]),
        ("probability", str(page["probabilities"][2])),
        ("eligible_arms", as_in_csv(sorted({*"ABCD"} - {*page["arms"][:2]}))),
        ("policy", "adaptive"),
        *dict.fromkeys(["segment", "context.device", "context.age"], "").items(),
        ("holdout", as_in_csv(page["holdout"])),
        ("clicked", "true"),
        ("clicked_at", rfc3339(happened)),
        ("conversions", "2"),
        ("revenue", "0.300000"),
        ("window_open", "true"),
    ]

    words = "70 shown, 14 clicks, 4 conversions, 120.10 in revenue."
    assert words in said and "may still arrive for 70" in said
    assert words in world.run("audit", "spring").stdout
    assert totals.items() <= world.json("rebuild", "spring")["campaigns"][0].items()
    assert world.run("audit", "other").stdout.endswith(": 1 shown, 0 clicks.\n")


def test_eligible_arms_follow_every_change_of_the_campaign(world):
    many = [f"ad-{number}" for number in range(1995)]
    world.create(arms="ABC", policy="uniform")
    world.start_worker()
    expected = {}

    def check(label, eligible, **fields):
        ids = [f"{label} {number}" for number in range(12)]
        world.impress(*ids, **fields)
        eventually(lambda: world.total("shown"), equals=len(expected) + len(ids))
        expected.update({id_: list(eligible) for id_ in ids})

    check("all", "ABC")
    change(world, paused=["B"])
    check("paused", "AC")
    check("listed", "C", eligible_arms=["C", "B", "D"])
    change(world, arms=list("ABCDE"), paused=[], removed=["A"])
    check("added and removed", "BCDE")
    now = redis_now(world.store)
    change(world, flights={"B": {"ends": now - 1}, "C": {"starts": now + DAY}})
    check("flights", "DE")
    change(world, arms=[*"ABCDE", *many], paused=many[::2])
    check("scattered", [*"DE", *many[1::2]])
    check("long list", many[1:500:2], eligible_arms=many[:500])
    world.impress(*expected, eligible_arms=["E"])
    world.settle()

    rows, _ = exported(world)
    assert {row["impression_id"]: row["eligible_arms"] for row in rows} == expected
    assert all(row["probability"] == pytest.approx(1 / len(row["eligible_arms"])) for row in rows)
    records = world.records(world.topics.decisions)
    assert min(len(r.value) for r in records if b'"eligible_key"' in r.value) < 500


def decide_and_die(world):
    """As a worker that stores its decisions, and is killed before it publishes them."""
    layout, rng = world.layout(), np.random.default_rng(0)
    roster = Roster(world.store, world.kafka, layout.campaigns, rng)
    parser, plans = Parser(world.settings), Plans(world.store, roster, fits_each_batch=True)
    topic = layout.impressions
    records = read_range(world.settings, topic, [0] * 3, world.kafka.ends(topic)[topic.id])
    Answerer(world.store, roster, parser, world.kafka, layout, plans).apply([*records], Outbox(1))


def test_a_decision_published_after_a_crash_has_its_own_eligible_arms_or_none(world):
    world.create(arms="ABC")
    world.impress("before the change")
    decide_and_die(world)
    change(world, paused=["B"])
    world.impress("any")
    world.impress("listed", eligible_arms=["A", "B"])
    decide_and_die(world)
    assert (world.total("shown"), world.read(world.topics.decisions)) == (3, [])
    world.start_worker()
    world.settle()

    rows, summary = exported(world)
    eligible = {row["impression_id"]: row["eligible_arms"] for row in rows}
    assert eligible == {"before the change": None, "any": ["A", "C"], "listed": ["A"]}
    assert (summary["rows_without_eligible_arms"], summary["revenue"]) == (1, None)


@pytest.fixture
def past(world):
    """A campaign whose topics keep the times that a test gives its records."""
    for topic in (world.topics.decisions, world.topics.feedback):
        world.kafka.create(topic, 1, {"retention.ms": "-1"})
    return Past(world)


class Past:
    def __init__(self, world):
        self.world, self.now = world, redis_now(world.store)
        self._campaign = world.create(goal="revenue", context={"device": "category"})

    def decide(self, id_, ago, arm="A", published_ago=None, **more):
        """With just the fields that 0.1.0 wrote, unless there are more."""
        at = self.now - ago
        times = {"decided_at": at, "feedback_from": at - MINUTE, "window_ends_at": at + 30 * MINUTE}
        if more.pop("earns", False):
            times["conversion_window_ends_at"] = at + DAY
        record = {"impression_id": id_, "campaign": "spring", "arm": arm, "probability": 0.5}
        record |= {"policy": "thompson", "stale": False, "holdout": False, "not_shown": False}
        record |= {"segment": None, "generation": self._campaign.generation}
        record |= {"source": {"partition": 0, "offset": at}} | more
        record |= {name: rfc3339(ms) for name, ms in times.items()}
        stamp = self.now - (published_ago or ago)
        self.world.send(self.world.topics.decisions, record, timestamp_ms=stamp)

    def click(self, id_, ago, **more):
        record = {"impression_id": id_, "campaign": "spring"} | more
        self.world.send(self.world.topics.feedback, record, timestamp_ms=self.now - ago)

    def time(self, ago):
        return rfc3339(self.now - ago)


def picked(rows, *columns):
    return [tuple(row[column] for column in ("impression_id", *columns)) for row in rows]


def test_a_window_is_open_by_age_alone_and_the_query_in_the_docs_runs(world, past, monkeypatch):
    phone = {"earns": True, "context": {"device": "phone"}}
    past.decide("bought", 30 * HOUR, **phone)
    past.decide("ignored", 29 * HOUR, **phone)
    past.decide("clicked today", 3 * HOUR, **phone)
    past.decide("ignored today", 2 * HOUR, **phone)
    past.decide("clicks only", HOUR, arm="B")
    past.decide("in its grace", 31 * MINUTE, arm="B")
    past.click("bought", 30 * HOUR - MINUTE)
    for id_ in ("bought", "ignored"):
        past.click(id_, 20 * HOUR, type="conversion", value="19.99")
    past.click("clicked today", 3 * HOUR - MINUTE)
    past.click("clicks only", 25 * MINUTE)

    rows, summary = exported(world)
    assert picked(rows, "clicked", "conversions", "window_open") == [
        ("bought", True, 1, False),
        ("ignored", False, 0, False),
        ("clicked today", True, 0, True),
        ("ignored today", False, 0, True),
        ("clicks only", False, 0, False),
        ("in its grace", False, 0, True),
    ]
    assert (summary["open_rows"], summary["rows_without_eligible_arms"]) == (3, 6)
    [query] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)
    monkeypatch.chdir(world.folder)
    expected = [("phone", "A", 2, 0.5, Decimal("19.99")), (None, "B", 1, 0, 0)]
    assert duckdb.connect().execute(query).fetchall() == expected
    nested, _ = exported(world, "--nested")
    assert [row["context"]["device"] for row in nested] == [row["context.device"] for row in rows]
    unquoted = query.replace('"context.device"', "context.device")
    assert duckdb.connect().execute(unquoted).fetchall() == expected


def test_a_period_has_the_same_rows_as_the_whole(world, past):
    past.decide("twice", 5 * DAY)
    past.decide("first stands", 2 * DAY + MINUTE)
    past.decide("first stands", 2 * DAY, arm="B")
    past.decide("twice", 2 * DAY, arm="B")
    past.decide("twice", 2 * DAY, arm="B", published_ago=2 * DAY - 1, eligible="1")
    past.decide("next", 2 * DAY - 1000)
    past.click("twice", 5 * DAY - 10)
    past.click("twice", 2 * DAY - 5000)

    rows, _ = exported(world)
    assert picked(rows, "arm", "eligible_arms") == [
        ("twice", "A", None),
        ("first stands", "A", None),
        ("twice", "B", ["B"]),
        ("next", "A", None),
    ]
    clicks = [as_in_csv(row["clicked_at"]) for row in rows]
    assert clicks == [past.time(5 * DAY - 10), "", past.time(2 * DAY - 5000), ""]
    period = "--since", past.time(2 * DAY), "--until", past.time(2 * DAY - 1000)
    assert exported(world, *period)[0] == [rows[2]]
    assert exported(world, "--until", "2020-01-01")[0] == []
    assert pq.read_schema(world.folder / "spring.parquet").names == list(rows[0])


def test_it_says_when_retention_has_cut_the_history(world, past):
    past.decide("its click has expired", 3 * DAY)
    past.click("its click has expired", 3 * DAY - 10)
    world.expire(world.topics.feedback)
    past.click("nobody", 2 * DAY)
    past.decide("whole", DAY)
    past.click("whole", DAY - 10)

    rows, summary = exported(world)
    assert picked(rows, "clicked") == [("whole", True)]
    assert past.time(2 * DAY) <= summary["covered_from"] < past.time(DAY)
    assert summary["rows_left_out"] == 1
    file, on_a_terminal = world.folder / "spring.csv", {"TTY_COMPATIBLE": "1", "TERM": "xterm"}
    said = world.run("export", "spring", file, env=on_a_terminal).stderr
    assert "retention has cut" in said and summary["covered_from"] in said
    assert "1 earlier rows were left out" in said
    assert "Reading the topics" in said and "Writing the file" in said
    assert world.run("export", "spring", file, "--since", past.time(DAY)).stderr == ""


def test_mistakes_are_named_and_leave_no_file(world):
    world.create()
    (folder := world.folder / "out").mkdir()
    (folder / "folder.csv").mkdir()
    (earlier := folder / "x.csv").write_text("earlier")
    for words, arguments in {
        "no campaign 'sprung'": ("sprung", earlier),
        "must end in .csv or .parquet": ("spring", folder / "x.xlsx"),
        "x.csv: No such file or directory": ("spring", folder / "missing/x.csv"),
        "is not a file": ("spring", folder / "folder.csv"),
        "before --until": ("spring", earlier, "--since", "2027-03-02", "--until", "2027-03-01"),
    }.items():
        assert words in world.run("export", *arguments, status=1).stderr
    assert sorted(path.name for path in folder.iterdir()) == ["folder.csv", "x.csv"]
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_export_leaves_the_earlier_file_and_nothing_else(world, number):
    (folder := world.folder / "out").mkdir()
    (file := folder / "x.csv").write_text("earlier")
    # A Redis that never answers keeps the command from finishing first.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        command = world.start_command("export", "spring", file, "--redis-url", url).process
        with silent.accept()[0]:
            assert len(list(folder.iterdir())) == 2
            command.send_signal(number)
            assert command.wait(60) == 130
    assert (list(folder.iterdir()), file.read_text()) == ([file], "earlier")
