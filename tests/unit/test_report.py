import csv
import io
import json
import re
import runpy
import sys
from dataclasses import replace

import pytest

from adbandit import Bandit
from adbandit.output import plots
from adbandit.report.campaign import campaign_report
from adbandit.report.spreadsheet import write_csv
from adbandit.report.warnings import crossed_campaigns
from schemas.campaign import Campaign
from schemas.errors import UserError
from tests.support.reports import printed
from tests.support.tallies import table_of
from worker.core.delays import delay_bin
from worker.core.state import State
from worker.core.tally import Tally

NOON = 1_772_366_400
CAMPAIGN = Campaign(name="spring", generation=1, arms=["A", "B"], window="1d")


def state(rows, now=NOON, forgotten_through=0, delays=(), **outcomes):
    """Each row is a second, an arm, and its shows and clicks."""
    table = table_of([[second, arm, 0, shown, clicks] for second, arm, shown, clicks in rows])
    tally = Tally(CAMPAIGN.arms, read_to=1000 * now)
    tally.add_rows(table)
    tally.counts.update({("outcome", name): count for name, count in outcomes.items()})
    tally.counts.update(("delay", str(delay_bin(1000 * seconds))) for seconds in delays)
    return State(tally, 1000 * now, 1000 * table["second"].max(), 0, forgotten_through)


def warnings(of):
    return " ".join(campaign_report(CAMPAIGN, of)["warnings"])


def noted(before, then):
    before.move_baselines()
    return replace(then, baselines=before.baselines)


def test_a_new_fault_is_not_hidden_by_a_good_record_and_a_fixed_one_is_forgotten():
    def after(shown, stale):
        return state([(NOON, 0, shown, shown // 20)], stale=stale)

    latest = after(1_000_000, 0)
    for stale in (500, 1000):
        latest = noted(latest, after(1_000_000, stale))
    assert "are stale" in warnings(latest)

    latest = after(0, 1_000_000)
    for shown in (500, 1000):
        latest = noted(latest, after(shown, 1_000_000))
    assert warnings(latest) == ""


@pytest.mark.parametrize(("usual_delay", "warns"), [(5, True), (3600, False)])
def test_clicks_are_overdue_by_the_campaigns_own_delay(usual_delay, warns):
    rows = [(NOON - 20_000, 0, 10_000, 500), (NOON - 1200, 0, 10_000, 0)]
    assert ("No clicks have arrived" in warnings(state(rows, delays=[usual_delay] * 500))) == warns


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({}, "Send each with the impression_id"),
        ({"after_grace": 90}, "after the window of 1d. Lengthen the window."),
        ({"late": 20}, "after the window of 1d. Lengthen the window."),
        ({"forgotten_through": 1}, "If clicks can take longer than 1d, lengthen the window."),
    ],
)
def test_the_advice_for_unmatched_clicks_fits_their_cause(given, advice):
    said = warnings(state([(NOON, 0, 500, 0)], **{"unmatched": 100} | given))
    assert advice in said and said.count("Most clicks") == 1


def test_stray_clicks_are_held_only_against_a_campaign_with_none():
    def campaign(**counts):
        return state([(NOON, 0, 500, 0)], **counts)

    others = {"silent": campaign(), "well": campaign(credited=30)}
    assert crossed_campaigns(others | {"a": campaign(unmatched=30)}).keys() == {"a", "silent"}
    assert crossed_campaigns(others | {"a": campaign(unmatched=30, credited=3000)}) == {}
    assert crossed_campaigns(others | {"a": campaign(unmatched=30, after_grace=30)}) == {}


def test_the_present_share_stays_as_it_was_when_traffic_stopped():
    rows = [(NOON, 0, 5000, 0), (NOON + 10, 1, 5000, 0)]
    report = campaign_report(CAMPAIGN, state(rows, now=NOON + 3600))
    assert [arm["share"] for arm in report["arms"]] == [0, 1]


def cell_for(name, capsys):
    report = campaign_report(CAMPAIGN.revised(arms=[name, "B"]), state([(NOON, 1, 1, 0)]))
    write_csv([report], "arms")
    return next(csv.DictReader(io.StringIO(capsys.readouterr().out)))["arm"]


@pytest.mark.parametrize(
    "name", ["=1+1", " @x", "-2", "007", "3-1", "1e5", "1.50", "50%", "March 2026", "2" * 17]
)
def test_a_name_that_a_spreadsheet_would_alter_gets_a_quote(name, capsys):
    assert cell_for(name, capsys) == f"'{name}"


@pytest.mark.parametrize("name", ["Ad 5", "42", "a;b", "50\xa0% off", "夏\u3000服", "👩\u200d💻"])
def test_other_names_stay_as_they_are(name, capsys):
    assert cell_for(name, capsys) == name


def test_no_formula_starts_after_a_semicolon(capsys):
    assert cell_for("x;=1+1;", capsys) == "x;'=1+1;"


def test_long_names_can_be_told_apart_in_a_plot(tmp_path):
    names = [f"Summer sale 2026, the wide banner {letter}" for letter in "AB"]
    plots.save_histogram(tmp_path / "ads.svg", [*names, "夏"], {"ucb": [1, 2, 3]})
    drawn = (tmp_path / "ads.svg").read_text()
    assert all(f"{label}</text>" in drawn for label in ("banner A", "banner B", "夏"))


def test_without_matplotlib_a_plot_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(UserError, match=r"--plot needs matplotlib: .* \[plots\] extra"):
        runpy.run_path(plots.__file__)


def visited(viewers, likes=lambda viewer, arm: arm == "A", **terms):
    """Every other viewer who likes the ad clicks it at once."""
    bandit = Bandit(["A", "B"], policy="uniform", seed=0, **terms)
    decisions = bandit.decide([{"impression_id": n} | v for n, v in enumerate(viewers)], at=NOON)
    clicked = [
        n
        for n, (viewer, decision) in enumerate(zip(viewers, decisions, strict=True))
        if n % 10 < (5 if likes(viewer, decision["arm"]) else 1)
    ]
    bandit.feedback([{"impression_id": n} for n in clicked], at=NOON)
    return bandit


def shop():
    devices = ["=phone"] * 700 + ["007"] * 200 + [None] * 100
    return visited(
        [{"context": {"device": device, "age": n % 41}} for n, device in enumerate(devices * 2)],
        lambda viewer, arm: (arm == "B") == (viewer["context"]["device"] == "007"),
        context={"device": "category", "age": [9, 30]},
    )


def test_a_breakdown_adds_up_and_finds_each_values_best_ad():
    report = shop().stats(at=NOON, by="device")
    rows = report["by"]["rows"]
    assert [sum(row[key] for row in rows) for key in ("shown", "clicks")] == [
        2000,
        report["clicks"],
    ]
    best = [(row["value"], row["arm"]) for row in rows if row["chance_best"] > 0.95]
    assert best == [("=phone", "A"), ("007", "B"), (None, "A")]
    assert "(unknown)" in printed(report) and "B for device 007" in printed(report)
    assert json.loads(json.dumps(report, allow_nan=False)) == report


def test_bins_go_from_low_to_high():
    rows = shop().stats(at=NOON, by="age")["by"]["rows"]
    assert [row["value"] for row in rows[::2]] == ["under 9", "9 to 30", "30 or more"]


def test_values_stay_text_in_csv(capsys):
    write_csv([shop().stats(at=NOON, by="device")], "by")
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["value"] for row in rows[::2]] == ["'=phone", "'007", ""]
    assert {row["attribute"] for row in rows} == {"device"}


def test_an_unknown_attribute_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match=r"no attribute 'devise'\. It has: segment, device, age"):
        shop().stats(by="devise")


@pytest.mark.parametrize(
    ("viewer", "warning"),
    [
        (lambda n: {"context": {"device": n % 3}}, None),
        (lambda n: {"context": {"Device": n % 3}}, "'device' is unknown for 100% of all shows. Ch"),
        (lambda n: {"context": {"device": n}}, "'device' is unknown for 98% of all shows: it is"),
        (lambda n: {"context": {"device": 1}, "segment": f"user-{n}"}, "'segment' is unknown"),
    ],
)
def test_an_attribute_is_not_off_in_silence(viewer, warning):
    bandit = visited(list(map(viewer, range(1000))), context={"device": "category"})
    said = bandit.stats(at=NOON)["warnings"]
    assert [each[: len(warning or "")] for each in said] == ([warning] if warning else [])


@pytest.mark.parametrize(("ads", "cost"), [(50, "a new value needs"), (100, "no new value gets")])
def test_a_full_campaign_does_not_blame_the_sender(ads, cost):
    names = [f"old-{number}" for number in range(13)]
    viewers = [{"context": dict.fromkeys(names, n % 16)} for n in range(1000)]
    bandit = visited(viewers, context=dict.fromkeys(names, "category"))
    bandit.set(arms=[f"ad-{n}" for n in range(ads)], context={"device": "category"})
    phones = [{"impression_id": f"p{n}", "context": {"device": "phone"}} for n in range(1000)]
    bandit.decide(phones, at=NOON)
    [said] = bandit.stats(at=NOON)["warnings"]
    assert f"the campaign is so full that {cost}" in said and "Check" not in said


def test_no_number_is_cut_short_in_80_columns():
    names = ["Summer sale, the wide banner with the beach", "B"]
    rows = [(NOON, 0, 123_456_789, 24_691_357), (NOON, 1, 1_000_000, 100_000)]
    of = state(rows)
    of.tally.arms, of.tally.totals = names, Tally(names).totals
    of.tally.add_rows(of.tally.recent.pop())
    text = printed(campaign_report(CAMPAIGN.revised(arms=names), of))
    assert re.search(
        r"123,456,789 +24,691,357 +20.00% +20.00% +[\d.]+–[\d.]+% +>99.9% +99.2%", text
    )
