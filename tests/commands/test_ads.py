"""Goals, flights and removed ads, from the command line."""

import pytest

from adbandit.campaigns.file import read_campaign_file, terms_to_apply
from schemas.campaign import Campaign, Terms
from schemas.errors import UserError
from schemas.limits import MAX_ARMS

PAST, FUTURE = "2020-03-01T09:00:00+01:00", "2999-03-01T09:00:00Z"


def refusal(world, *arguments):
    [line] = world.run("campaign", *arguments, status=1).stderr.splitlines()
    return line


def test_the_goal_and_the_conversion_window(world):
    def after(*arguments):
        campaign = world.json("campaign", *arguments)
        return campaign["goal"], campaign["conversion_window"]

    assert after("create", "spring", "--arm", "A", "--goal", "revenue") == ("revenue", "1d")
    assert "counts only clicks" in refusal(world, "set", "spring", "--policy", "ucb")
    assert "--goal clicks" in refusal(world, "set", "spring", "--no-conversion-window")
    assert after("set", "spring", "--goal", "clicks", "--conversion-window", "7d")[1] == "7d"
    assert after("set", "spring", "--no-conversion-window") == ("clicks", None)


def test_flights(world):
    world.create(arms=["A", "[red]\x1b"], flights={"[red]\x1b": {"ends": PAST}})
    world.run("campaign", "add-arm", "spring", "C", "--starts", FUTURE, "--min-share", 0.6)
    world.run("campaign", "pause-arm", "spring", "A")
    shown = world.run("campaign", "set-flight", "spring", "A", "--min-share", 0.5).stdout
    assert shown.splitlines()[2:] == [
        "  A (paused; flight running: with at least 50%)",
        r"  [red]\x1b (flight over: until 2020-03-01T08:00:00Z)",
        f"  C (flight waiting: from {FUTURE} with at least 60%)",
    ]
    assert "1 waiting, 1 running, 1 over" in world.run("campaign", "list").stdout
    assert "add up to 1.1 from 2999" in refusal(world, "resume-arm", "spring", "A")
    assert "its zone" in refusal(world, "add-arm", "spring", "D", "--ends", "2999-03-01")

    ended = world.json("campaign", "set-flight", "spring", "A", "--ends", FUTURE)
    assert ended["flights"]["A"]["min_share"] == 0.5
    cleared = world.json("campaign", "set-flight", "spring", "C", "--clear")
    assert cleared["flight_status"] == {"A": "running", "[red]\x1b": "over"}


def test_a_removed_ad_makes_room_and_never_comes_back(world):
    world.create(arms=range(MAX_ARMS), paused=[0], flights={1: {"min_share": 1.0}})
    assert "at most 2000" in refusal(world, "add-arm", "spring", "new")
    assert "no arm 'Z'" in refusal(world, "remove-arm", "spring", "2", "Z")
    for _ in range(2):
        after = world.json("campaign", "remove-arm", "spring", "0", " 1", "1")
        assert (after["removed"], after["paused"], after["flights"]) == (["0", "1"], [], {})
    assert len(world.json("campaign", "add-arm", "spring", "new")["arms"]) == MAX_ARMS + 1
    for command, *options in (["add-arm"], ["resume-arm"], ["set-flight", "--ends", FUTURE]):
        assert "'1' was removed for good" in refusal(world, command, "spring", "1", *options)


def test_audit_and_rebuild_agree_with_redis_after_a_removal(world):
    world.create(policy="uniform", goal="revenue")
    world.start_worker()
    gone = world.decide(*range(60), segment="x", user_id="u", slots=2)[0]["arm"]
    world.click(*range(10), slot=1)
    world.run("campaign", "remove-arm", "spring", gone)
    world.click(*range(10, 20), arm=gone)
    world.click(*range(5), type="conversion", value=2)
    assert gone not in world.decide("after", slots=2)[0]["arms"]
    world.run("audit", "spring")
    world.run("rebuild", "spring")
    tally = world.state().tally
    assert {tally.arms[arm] for arm in tally.pairs["arm"]} == {"A", "B"} - {gone}
    assert (world.counts("clicks"), world.counts("revenue")) == ({gone: 20}, {gone: 10**7})


def test_apply_tells_each_change_and_repeats_none(world, tmp_path):
    flights = {"A": {"min_share": 0.9}, "B": {"min_share": 0.1}}
    world.create(arms="ABC", paused=["A"], flights=flights)
    (file := tmp_path / "campaigns.toml").write_text(
        '[campaigns.spring]\narms = ["B", "C"]\nremoved = ["A "]\ngoal = "revenue"\n'
        f'[campaigns.spring.flights."C "]\nstarts = {PAST}\nends = "{FUTURE}"\n'
        '[campaigns.summer]\narms = ["A", "B"]\nremoved = ["B"]\nconversion_window = "2d"\n'
        "flights = {A = {min_share = 1}, B = {min_share = 1}}"
    )
    for options in (["--dry-run"], []):
        spring, summer = world.json("campaign", "apply", file, *options)["changes"].values()
        assert spring == [
            "goal: clicks → revenue",
            "conversion_window: off → 1d",
            "remove A for good",
            "flight of B: with at least 10% → none",
            f"flight of C: none → from 2020-03-01T08:00:00Z until {FUTURE}",
        ]
        assert summer[0].endswith("goal clicks, conversion_window 2d")
        assert summer[1:] == ["remove B for good", "flight of A: none → with at least 100%"]
    assert world.json("campaign", "apply", file)["changes"] == {}

    file.write_text('[campaigns.first]\narms = ["A"]\n[campaigns.spring]\narms = ["A", "B"]')
    assert "campaigns.spring: arms: 'A' was removed for good" in refusal(world, "apply", file)
    assert world.definitions.get("first") is None


def test_a_removal_during_an_apply_is_a_clean_error():
    current = Campaign(name="spring", generation=1, arms=["A", "B"], removed=["A"])
    with pytest.raises(UserError, match="'A' was removed for good"):
        terms_to_apply(current, Terms(arms=["A"]))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("flights.A.starts = 2027-03-01T09:00:00", "A.starts: must be a time with its zone"),
        ("flights.A.starts = 2027-03-01", "A.starts: must be a time with its zone"),
        ("flights.A.ends = 20270301", "A.ends: must be a time with its zone"),
        ("flights.A.min_share = 20", "A.min_share: must be at most 1"),
        ('flights = {A = {}, "A " = {}}', "'A' is listed twice"),
        ('removed = ["Z"]', "removed: 'Z' is not one of the arms"),
        ('goal = "revenue"\npolicy = "thompson"', "thompson counts only clicks"),
    ],
)
def test_a_file_with_terms_that_cannot_be(tmp_path, line, words):
    (file := tmp_path / "campaigns.toml").write_text(f'[campaigns.spring]\narms = ["A"]\n{line}')
    with pytest.raises(UserError, match=words):
        read_campaign_file(file)


def test_produce_needs_no_column_for_an_ad_that_is_gone(world, tmp_path):
    (file := tmp_path / "spring.csv").write_text("A,B\n1,0\n0,1\n")
    # The goal is checked after the columns, so its refusal shows that they passed.
    world.create(arms="ABCD", removed=["C"], flights={"D": {"ends": PAST}}, goal="revenue")
    assert "holds only clicks" in world.run("produce", file, status=1).stderr
