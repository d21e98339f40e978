"""Events as senders and data frames really write them."""

import json
import math
from collections import namedtuple
from dataclasses import make_dataclass

import numpy as np
import pandas as pd
import pytest

from adbandit import Bandit
from adbandit.output.masking import Mask
from schemas.reading.event_format import EventFormat
from schemas.reading.parser import Parser
from schemas.reading.vocabulary import CLICKED_NAMES, REWARD_NAMES

NOON = 1_772_366_400
BLANKS = [None, "", " ", math.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT")]


def after(*events, **terms):
    bandit = Bandit(["A"], **terms)
    bandit.decide([{"impression_id": "a"}], NOON)
    bandit.feedback([{"impression_id": "a"} | event for event in events], NOON)
    return bandit.stats(NOON)


@pytest.mark.parametrize(
    "name",
    [*CLICKED_NAMES, *REWARD_NAMES, "isClick", "DidClick", "CLICK", "Is_Click", "hasclicked"],
)
def test_every_word_for_a_reward_tells_a_miss_from_a_click(name):
    stats = after({name: 0}, {name: "no"}, {name: [], "type": "click"})
    assert (stats["clicks"], stats["skipped_by_cause"]) == (0, {"miss": 3})
    assert after({name: 1}, {name: "yes"})["click_outcomes"]["duplicate"] == 1


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        *(({"clicked": blank}, "clicked: is null or empty") for blank in (None, "", pd.NA)),
        ({"reward": None}, "reward: is null or empty"),
        ({"is_click": None, "reward": None}, "is null or empty"),
        ({"outcome": "ignored"}, "outcome: is neither a yes nor a no"),
        ({"converted": False}, "converted: is zero or false"),
    ],
    ids=str,
)
def test_feedback_with_no_type_that_may_be_a_miss_is_refused(fields, why):
    with pytest.raises(ValueError, match=why):
        after(fields)
    assert after(fields | {"type": "click"})["clicks"] == 1


@pytest.mark.parametrize(
    "more", [{}, {"clicked": 1}, {"type": "click"}, {"event": "click"}], ids=str
)
@pytest.mark.parametrize("reward", [0.3, "0,3"])
def test_a_fraction_of_a_click_is_refused(reward, more):
    with pytest.raises(ValueError, match="reward: is between 0 and 1"):
        after({"reward": reward} | more)


@pytest.mark.parametrize(
    "fields",
    [{"reward": 25.5}, {"rewards": "2"}, {"value": 40}, {"revenue": "$9"}, {"converted": True}],
    ids=str,
)
def test_an_amount_with_no_type_is_refused_where_conversions_count(fields):
    with pytest.raises(ValueError, match=r"type: is missing, and \w+ suggests an order"):
        after(fields, goal="revenue")
    assert (
        after(fields)["clicks"] == after(fields | {"type": "click"}, goal="revenue")["clicks"] == 1
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"clicked": True, "reward": None, "converted": 0},
        {"click": 1, "reward": math.nan},
        {"clicks": 3},
        {"outcome": "Click"},
        {"clicked": "2026-03-01T12:00:00Z"},
        {"click": {"x": 0, "y": 0}},
        {"event": "click", "value": 3},
        {"value": 0},
    ],
    ids=str,
)
def test_what_is_plainly_a_click(fields):
    assert after(fields, goal="revenue")["clicks"] == 1


def test_an_order_needs_no_click_and_no_loyalty_points():
    order = {"type": "conversion", "value": 4, "click": 0, "rewards": 0, "reward": math.nan}
    assert after(order, goal="revenue")["revenue"] == 4
    assert after(order | {"converted": False}, goal="revenue")["skipped_by_cause"] == {"miss": 1}


def test_a_name_that_a_mapping_uses_is_no_flag():
    def kind(paths, **fields):
        event = json.dumps({"campaign": "c", "impression_id": 1} | fields).encode()
        return Parser(EventFormat(feedback_fields=paths)).feedback(event, 1).kind

    assert kind({}, click={"id": 0}) == kind({}, outcome=0) == "skipped"
    assert kind({"impression_id": "click.id"}, click={"id": 0}) == "click"
    assert kind({"reward": "none"}, outcome=0) == kind({"clicked": "none"}, click=0) == "click"


def test_a_left_join_never_makes_every_show_a_click():
    shows = pd.DataFrame({"impression_id": range(10)})
    joined = shows.merge(pd.DataFrame({"impression_id": [1, 5], "clicked": True}), how="left")
    bandit = Bandit(["A"])
    bandit.decide(shows.to_dict("records"))
    with pytest.raises(ValueError, match=r"feedback\[0\]: clicked: is null"):
        bandit.feedback(joined.convert_dtypes().to_dict("records"))
    bandit.feedback(joined.to_dict("records"))
    bandit.feedback(joined.assign(type="click").apply(dict, axis=1))
    assert bandit.stats()["clicks"] == 2


@pytest.mark.parametrize("blank", BLANKS, ids=repr)
def test_a_blank_optional_field_is_absent(blank):
    bandit = Bandit(["A"], goal="revenue", context={"os": "category"})
    names = "campaign", "eligible_arms", "segment", "context", "user_id", "slots", "reply_partition"
    [decision] = bandit.decide([{"impression_id": "a"} | dict.fromkeys(names, blank)], NOON)
    assert decision == Bandit(["A"], goal="revenue").decide([{"impression_id": "a"}], NOON)[0]
    names = "campaign", "type", "slot", "arm", "event_id", "value", "currency", "timestamp"
    empty = {"impression_id": "a"} | dict.fromkeys(names, blank)
    order = empty | {"type": "conversion", "reward": blank}
    bandit.feedback([empty, order | {"value": 40}, order | {"event_id": 2}], NOON)
    stats = bandit.stats(NOON)
    counts = [stats[key] for key in ("clicks", "conversions", "revenue", "time_replaced")]
    assert counts == [1, 2, 40, 0]


@pytest.mark.parametrize("blank", BLANKS[3:], ids=repr)
def test_a_missing_id_is_named(blank):
    with pytest.raises(ValueError, match=r"impressions\[0\]: impression_id: must be"):
        Bandit(["A"]).decide([{"impression_id": blank}])


def test_a_column_that_is_not_read_may_hold_anything():
    unread = {"seen": pd.NaT, "page": "x" * 300_000, "raw": b"\xff", "user": object(), (1, 2): 3}
    bandit = Bandit(["A"], context={"os": "category"})
    [decision] = bandit.decide([{"impression_id": 1, "context": {"os": "tv"} | unread} | unread])
    bandit.feedback([{"impression_id": 1} | unread])
    assert (decision["context"], bandit.stats()["clicks"]) == ({"os": "tv"}, 1)


@pytest.mark.parametrize(
    "row",
    [
        pd.Series,
        lambda fields: namedtuple("Row", fields)(**fields),
        lambda fields: make_dataclass("Row", fields)(**fields),
    ],
)
def test_an_event_and_its_context_may_be_any_row_with_names(row):
    bandit = Bandit(["A", "B"], context={"os": "category", "age": [18, 35], "seen": "category"})
    context = row({"os": "tv", "age": np.int64(31), "seen": pd.NaT})
    eligible = pd.Series(["B"])
    [decision] = bandit.decide(
        [row({"impression_id": 1, "context": context, "eligible_arms": eligible})]
    )
    assert (decision["arm"], decision["context"]) == ("B", {"os": "tv", "age": "18 to 35"})


@pytest.mark.parametrize(
    "nobody",
    [
        0,
        "0" * 32,
        "00000000-0000-0000-0000-000000000000",
        "undefined",
        "NULL",
        "None",
        "NaN",
        -1,
        "0.0",
        "(null)",
        "<nil>",
        "[object Object]",
    ],
)
def test_a_placeholder_is_no_user(nobody):
    bandit = Bandit(["A", "B"], holdout=0.1, seed=1)
    decisions = bandit.decide([{"impression_id": n, "user_id": nobody} for n in range(2000)])
    assert 150 < sum(decision["holdout"] for decision in decisions) < 250
    assert not any("cohort" in decision for decision in decisions)


@pytest.mark.parametrize("user", [10, "007", "nulla", "00000000-0000-0000-0000-000000000001"])
def test_an_id_that_only_resembles_one_is_a_user(user):
    assert "cohort" in Bandit(["A"]).decide([{"impression_id": 1, "user_id": user}])[0]


def test_skipped_records_are_given_by_cause():
    kinds = "refund", "Refund", "view", "scroll-17", "conversion"
    stats = after(*({"type": kind} for kind in kinds), {"reward": 0})
    causes = {"refund": 2, "view": 1, "other_type": 1, "conversion": 1, "miss": 1}
    assert (stats["skipped"], stats["skipped_by_cause"]) == (6, causes)


def test_an_order_in_another_currency_than_the_campaigns_is_refused():
    terms, order = {"goal": "revenue", "currency": "usd"}, {"type": "conversion", "value": 40}
    with pytest.raises(ValueError, match="currency: is JPY, but the campaign's is USD"):
        after(order | {"currency": "JPY"}, **terms)
    with pytest.raises(ValueError, match="currency: is UNREADABLE"):
        after(order | {"currency": "order-17"}, **terms)
    stats = after(order | {"currency": " Usd", "event_id": 1}, order, **terms)
    assert (stats["revenue"], stats["currency"], stats["warnings"]) == (80, "USD", [])


@pytest.mark.parametrize(
    ("names", "mixed"),
    [
        (["EUR", "€", "eur", "null", None], []),
        (["zł", "ZŁ"], []),
        (["US Dollar", 36, "a:1", "b/2", {"code": "X"}], ["36", "UNREADABLE", "US DOLLAR"]),
    ],
)
def test_a_campaign_with_no_currency_counts_every_order(names, mixed):
    orders = [{"event_id": n, "currency": name} for n, name in enumerate(names)]
    stats = after(*(order | {"type": "conversion", "value": 1} for order in orders), goal="revenue")
    assert (stats["revenue"], stats["mixed_currencies"]) == (len(names), mixed)


@pytest.mark.parametrize(("east", "winner"), [("USD", "East"), ("JPY", None)])
def test_mixed_currencies_get_no_verdict_by_revenue(east, winner):
    bandit = Bandit(["West", "East"], goal="revenue", policy="uniform", holdout=0.2, seed=1)
    prices = {"West": {"value": 40, "currency": "USD"}, "East": {"value": 900, "currency": east}}
    for minute in range(30):
        asked = [{"impression_id": f"{minute} {n}", "segment": "de"} for n in range(300)]
        buyers = bandit.decide(asked, NOON + 60 * minute)[::10]
        orders = [{"impression_id": d["impression_id"]} | prices[d["arm"]] for d in buyers]
        bandit.feedback([order | {"type": "conversion"} for order in orders], NOON + 60 * minute)
    stats = bandit.stats(NOON + 200_000)
    assert stats["winner"] == stats["leader"] == stats["segments"][0]["best"] == winner
    assert ("different currencies (JPY, USD)" in " ".join(stats["warnings"])) == (not winner)
    assert ("currencies" in stats["verdict"], stats["lift"] is None) == (not winner, not winner)


@pytest.mark.parametrize(
    ("paths", "value", "shown"),
    [
        (
            {},
            b'{"user_id":"kim","campaign":7,"eligible_arms":["A"],"context":{"os":"kim"},"x":null}',
            '{"user_id": "(hidden)", "campaign": 7, "eligible_arms": ["A"], '
            '"context": {"os": "(hidden)"}, "x": null}',
        ),
        (
            {"user_id": "user.id", "impression_id": "request.id"},
            b'{"user": {"id": 81}, "request": {"id": 5}, "userId": ["kim"]}',
            '{"user": {"id": "(hidden)"}, "request": {"id": 5}, "userId": ["(hidden)"]}',
        ),
        ({}, b'{"users": {"kim-81": 1}}', '{"users": {"(hidden)": "(hidden)"}}'),
        ({"user_id": "segment"}, b'{"segment": "kim"}', '{"segment": "(hidden)"}'),
        ({}, b"{'user_id': 'kim@example.com', 'slots': 2,", "{'user_id': '…', 'slots': …,"),
        ({}, b"\0\0\0\0\7\6kim\xff", "…"),
    ],
)
def test_a_dead_letter_is_shown_without_what_could_identify_a_viewer(paths, value, shown):
    assert Mask(EventFormat(impression_fields=paths), is_feedback=False)(value) == shown


def test_a_refusal_quotes_no_object():
    with pytest.raises(ValueError, match="event is an object, which"):
        after({"event": {"user_id": "kim"}})
