import csv
import io
import json
import os
import subprocess
import time
import tomllib

import pytest

from tests.support.servers import ROOT
from tests.support.waiting import eventually
from tests.support.world import ADBANDIT, run_command


def test_changes_reach_a_running_worker_at_once_and_keep_the_statistics(world):
    world.run(
        "campaign", "create", "spring", "--arm", "A", "--policy", "uniform", "--max-age", "90000ms"
    )
    world.start_worker()
    world.decide("on A")

    world.run("campaign", "add-arm", "spring", "B")
    world.run("campaign", "pause-arm", "spring", "A")
    assert {decision["arm"] for decision in world.decide(*range(30))} == {"B"}
    world.click("on A")
    world.run("campaign", "resume-arm", "spring", "A")
    world.run("campaign", "set", "spring", "--policy", "ucb", "--window", "1h")
    [decision] = world.decide("after")
    assert (decision["arm"], decision["policy"]) == ("A", "ucb")
    assert (world.counts("shown"), world.counts("clicks")) == ({"A": 2, "B": 30}, {"A": 1})
    shown = world.json("campaign", "show", "spring")
    assert (shown["window"], shown["max_age"], shown["paused"]) == ("1h", "90s", [])

    world.run("campaign", "delete", "spring", stdin="n\n", status=1)
    assert world.json("campaign", "list") == [shown]
    world.run("campaign", "delete", "spring", stdin="y\n")
    world.impress("too late")
    world.settle()
    assert world.read(world.topics.dead_letters)[0]["reason"] == "unknown_campaign"


def test_mistakes_get_one_line(world):
    world.create()
    for arguments, words in [
        (["create", "spring", "--arm", "A"], "exists already"),
        (["create", "x", "--arm", "A", "--arm", "A"], "listed twice"),
        (["create", "x" * 201, "--arm", "A"], "name: must be text of 1 to 200"),
        (["set", "spring", "--window", "30"], "window: must be a duration"),
        (["set", "spring", "--holdout", "5"], "holdout: must be at most 1"),
        (["create", "x", "--arm", "A", "--arm", " A"], "listed twice"),
        (["create", " ", "--arm", "A"], "name: must be text of 1 to 200"),
        (["show", "caf\udce9"], "is not text in this terminal's encoding"),
        (["set", "spring", "--context", "os=ios,android"], "For a category, give only its name"),
        (["set", "spring", "--context", "os,device"], "once for each attribute"),
        (["set", "spring", "--context", "os", "--context", "os "], "'os' is listed twice"),
        (["set", "spring", "--context", "os", "--no-context"], "either"),
        (["create", "x", "--arm", "A", "--context", "age=25,18"], "context.age: needs 1 to 31"),
        (["pause-arm", "spring", "Z"], "no arm 'Z'"),
        (["show", "winter"], "no campaign 'winter'"),
    ]:
        [line] = world.run("campaign", *arguments, status=1).stderr.splitlines()
        assert words in line


def test_apply_shows_what_changes_and_changes_nothing_the_second_time(world, tmp_path):
    world.create(arms="AB")
    file = tmp_path / "campaigns.toml"
    file.write_text(
        '[campaigns.spring]\narms = ["C", "A"]\nholdout = 0.1\n[campaigns.42]\narms = [1]'
    )
    expected = {
        "spring": ["holdout: 0.0 → 0.1", "add C", "pause B"],
        "42": ["create: arms 1, policy adaptive, window 30m, max_age 5m, holdout 0"],
    }
    for options in (["--dry-run"], []):
        assert world.json("campaign", "apply", file, *options)["changes"] == expected
    published = len(world.records(world.topics.campaigns))
    assert world.json("campaign", "apply", file)["changes"] == {}
    assert len(world.records(world.topics.campaigns)) == published
    assert world.definitions.get("spring").arms == ["A", "B", "C"]

    file.write_text('[campaigns.spring]\narms = ["A"]\nwindw = "1h"')
    assert "campaigns.spring.windw" in world.run("campaign", "apply", file, status=1).stderr
    file.write_text('[campaigns.spring]\narms = ["A"]\nholdout = true')
    assert "spring.holdout" in world.run("campaign", "apply", file, status=1).stderr


def test_attributes_by_flag_and_by_file(world, tmp_path):
    flags = "--context", "device", "--context", " age = 18, 25.5", "--context", "os=category"
    created = world.json("campaign", "create", "spring", "--arm", "A", *flags)
    assert created["context"] == {"device": "category", "age": [18, 25.5], "os": "category"}
    assert "context: device; age=18,25.5; os\n" in world.run("campaign", "show", "spring").stdout
    assert world.json("campaign", "set", "spring", "--holdout", 0)["context"] == created["context"]

    (file := tmp_path / "campaigns.toml").write_text(
        '[campaigns.spring]\narms = ["A"]\n'
        'context = {"device " = "category", age = [18], "geo.city" = "category"}\n'
        '[campaigns.summer]\narms = ["A"]\ncontext.price = [-1, 1e6]'
    )
    spring, summer = world.json("campaign", "apply", file)["changes"].values()
    assert spring == [
        "attribute age=18,25.5 → age=18",
        "drop attribute os",
        "add attribute geo.city",
    ]
    assert summer[1:] == ["add attribute price=-1,1000000"]
    assert world.json("campaign", "apply", file)["changes"] == {}
    heading, _, row, _ = world.run("campaign", "list").stdout.splitlines()
    assert row.split()[heading.split().index("Attributes")] == "3"


def test_apply_changes_nothing_unless_all_of_the_file_can_be_applied(world, tmp_path):
    world.create("full", arms=range(2000))
    world.definitions.remove(world.create("lost"))
    file = tmp_path / "campaigns.toml"
    for table, words in [
        ('[campaigns.full]\narms = ["one more"]', "campaigns.full: arms: must list at most 2000"),
        ('[campaigns.lost]\narms = ["A"]', "Redis has lost the campaign 'lost'"),
        ('[campaigns." first"]\narms = ["A"]', "'first' is listed twice"),
        ('[campaigns." "]\narms = ["A"]', "the name must be text of 1 to 200"),
    ]:
        file.write_text(f'[campaigns.first]\narms = ["A"]\n{table}')
        for options in (["--dry-run"], []):
            assert words in world.run("campaign", "apply", file, *options, status=1).stderr
    assert list(world.definitions.all()) == ["full"]


@pytest.mark.parametrize(
    "table",
    [
        "arms = " + "[" * 2000 + "]" * 2000,
        "context = " + "{a = " * 2000 + "1" + "}" * 2000,
        'arms = ["A"]\nflights.A.starts' + ".a" * 2000 + " = 1",
        "holdout = " + "9" * 5000,
    ],
    ids=["lists", "tables", "dotted keys", "digits"],
)
def test_a_file_that_is_too_deep_or_has_too_long_a_number_gets_one_line(world, tmp_path, table):
    (file := tmp_path / "campaigns.toml").write_text(f"[campaigns.a]\n{table}")
    [line] = world.run("campaign", "apply", file, status=1).stderr.splitlines()
    assert "nested too deeply" in line or "5000 digits" in line


def test_apply_changes_nothing_that_it_could_not_print(world):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*ADBANDIT, "campaign", "apply", ROOT / "tests/inputs/half-applied.toml"]
    assert subprocess.run(command, env=world.env, stdout=writer).returncode == 1
    os.close(writer)
    assert world.definitions.all() == {}


def test_a_dry_run_creates_no_topics(world):
    file = ROOT / "tests/inputs/half-applied.toml"
    assert "summer: create" in world.run("campaign", "apply", file, "--dry-run").stdout
    assert world.kafka.topics(world.topics) == {}


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_no_terminal_encoding_ends_a_command(world, tmp_path, encoding):
    def run(*arguments, **options):
        return world.run(*arguments, env={"PYTHONIOENCODING": encoding}, **options).stdout

    world.create(arms=["Old", "Red banner"])
    run("campaign", "apply", ROOT / "tests/inputs/half-applied.toml")
    spring, summer = world.definitions.all().values()
    assert (spring.policy, spring.paused) == ("thompson", ["Old", "Video"])
    assert summer.arms == ["Beach", "Pool"]

    world.start_worker()
    (file := tmp_path / "春.csv").write_text("赤,青\n1,0\n0,1\n", encoding="utf-8")
    assert r"\u8d64" in run("produce", file)
    for arguments in (["campaign", "list"], ["stats"], ["stats", "--csv"]):
        assert r"\u6625" in run(*arguments)
    run("simulate", file, "--runs", "2", "--policy", "ucb")
    run("--help")
    run("campaign", "delete", "春", stdin="\udc81\n", status=1)  # The byte 0x81.


def test_typed_names_lose_their_outer_spaces(world, tmp_path):
    created = world.json("campaign", "create", " spring ", "--arm", "A ", "--arm", "\xa0B b")
    assert (created["name"], created["arms"]) == ("spring", ["A", "B b"])
    world.run("campaign", "add-arm", "spring ", " C")
    assert "already" in world.run("campaign", "add-arm", "spring", "C ", status=1).stderr
    world.run("campaign", "pause-arm", " spring", " A")
    assert world.json("campaign", "show", "spring\r")["paused"] == ["A"]

    file = tmp_path / "campaigns.toml"
    file.write_text('[campaigns."spring "]\narms = [" A", "B b ", "C"]\npaused = ["A "]')
    assert world.json("campaign", "apply", file)["changes"] == {}
    assert world.json("campaign", "delete", " spring", "--yes") == {"deleted": "spring"}


def test_names_that_are_stored_with_outer_spaces_stay_reachable(world, tmp_path):
    world.create("spring ", arms=["A", "A "])
    world.create("spring")
    paused = world.json("campaign", "pause-arm", "spring ", "A ")
    assert (paused["name"], paused["paused"]) == ("spring ", ["A "])

    file = tmp_path / "campaigns.toml"
    file.write_text('[campaigns."spring "]\narms = ["A", "A "]\npaused = ["A "]')
    assert world.json("campaign", "apply", file)["changes"] == {}

    # Even once Redis has lost it, its name must not lead to the other campaign.
    world.definitions.remove(world.definitions.get("spring "))
    assert world.json("campaign", "delete", "spring ", "--yes") == {"deleted": "spring "}
    assert list(world.definitions.all()) == ["spring"]


def test_produce_notes_a_skipped_column_and_tidies_the_name(world):
    world.start_worker()
    file = ROOT / "tests/inputs/viewer-id-column.csv"
    done = world.run("produce", file, "--campaign", " spring ")
    assert "'user_id', is skipped" in done.stderr
    assert world.definitions.get("spring").arms == ["Red", "Blue", "Green"]


def test_the_list_shows_each_holdout_unrounded(world):
    for name, holdout in zip("abcd", (0, 0.004, 0.07, 0.9999), strict=True):
        world.create(name, holdout=holdout)
    heading, _, *rows = world.run("campaign", "list").stdout.splitlines()
    assert [row.split()[-1] for row in (heading, *rows)] == [
        "Holdout",
        "0%",
        "0.4%",
        "7%",
        "99.99%",
    ]


def test_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert run_command("--version").stdout == f"adbandit {project['version']}\n"


def test_stats_by_an_attribute(world):
    world.create(policy="uniform", context={"device": "category"})
    world.start_worker()
    world.decide(*range(60), context={"device": "phone"})
    world.decide(*range(60, 100))
    by_device = "stats", "spring", "--by", "device"

    rows = world.json(*by_device)["by"]["rows"]
    assert sum(row["shown"] for row in rows if row["value"] == "phone") == 60
    lines = list(csv.DictReader(io.StringIO(world.run(*by_device, "--csv").stdout)))
    assert [(line["value"] or None, int(line["shown"])) for line in lines] == [
        (row["value"], row["shown"]) for row in rows
    ]
    assert "phone" in world.run(*by_device).stdout
    assert "It has: segment, device" in world.run("stats", "spring", "--by", "os", status=1).stderr
    assert "needs a campaign's name" in world.run("stats", "--by", "device", status=1).stderr


def test_stats_of_revenue_with_a_removed_ad(world):
    world.create(policy="uniform", goal="revenue")
    world.start_worker()
    world.decide(1, 2, slots=2)
    for slot in (1, 2):
        world.click(1, type="conversion", event_id=slot, slot=slot, value="59.90")
    world.settle()
    world.campaigns().change("spring", lambda _: {"removed": ["A"]})

    stats = world.json("stats", "spring")
    assert (stats["revenue"], [arm["arm"] for arm in stats["arms"]]) == (119.8, ["B"])
    for by_day in ([], ["--since", "2000-01-01"]):
        lines = csv.DictReader(
            io.StringIO(world.run("stats", "--csv", "--removed", *by_day).stdout)
        )
        rates = {line["arm"]: float(line["revenue_per_thousand"]) for line in lines}
        assert rates == pytest.approx({"A": 29_950, "B": 29_950})


def test_stats_in_each_form(world):
    world.create(policy="uniform")
    world.start_worker()
    decisions = world.decide(*range(600))
    to_a, to_b = ([d["impression_id"] for d in decisions if d["arm"] == arm] for arm in "AB")
    world.click(*to_a[:30], *to_b[::2])
    world.settle()
    shown, clicks = world.counts("shown"), world.counts("clicks")["B"]

    # No winner is named while A's clicks could still be on their way.
    eventually(lambda: world.json("stats", "spring")["winner"], equals="B")
    stats = world.json("stats", "spring")
    a, b = stats["arms"]
    assert (a["shown"], b["shown"], b["clicks"]) == (shown["A"], shown["B"], clicks)
    assert b["rate_low"] < b["rate"] == clicks / shown["B"] < b["rate_high"]
    assert (stats["winner"], stats["warnings"], stats["workers"]) == ("B", [], 1)
    assert stats["lag"] == {"impressions": 0, "feedback": 0}
    assert stats["click_outcomes"]["credited"] == 30 + clicks
    assert "Winner: B" in world.run("stats").stdout

    rows = list(csv.DictReader(io.StringIO(world.run("stats", "--csv").stdout)))
    assert [int(row["clicks"]) for row in rows] == [30, clicks]
    assert (
        world.json("stats", "spring", "--since", min(d["decided_at"][:10] for d in decisions))[
            "shown"
        ]
        == 600
    )
    assert world.json("stats", "spring", "--until", "2001-01-01")["days"] == []

    watch = world.start_command("stats", "spring", "--watch", "--json")
    eventually(watch.log.read_text)
    world.decide("one more")
    eventually(lambda: json.loads(watch.log.read_text().splitlines()[-1])["shown"], equals=601)


def test_stats_warns_of_the_common_mistakes(world):
    world.create("silent", window="1s", policy="ucb")
    world.create("late", window="1ms")
    world.create("stale", max_age="1ms")
    world.impress(*range(1200), campaign="silent")
    world.impress(*range(20), campaign="stale")
    world.click(*range(100, 120), campaign="stale")
    world.start_worker()
    world.decide(*range(20), campaign="late")
    world.click(*range(20), campaign="late")
    world.settle()
    time.sleep(2)
    said = {c["campaign"]: " ".join(c["warnings"]) for c in world.json("stats")["campaigns"]}
    assert "No clicks have arrived" in said["silent"] and "kl-ucb" in said["silent"]
    assert "are late" in said["late"]
    assert "are stale" in said["stale"] and "are unmatched" in said["stale"]
