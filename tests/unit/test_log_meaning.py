"""Logs that can be split into cells, but whose rows or numbers may not mean what they seem to."""

import numpy as np
import pytest

from adbandit.evaluate.reader import read_log
from schemas.errors import UserError
from tests.support.logs import drawn, times, written


@pytest.fixture
def read(tmp_path):
    def run(text, *mappings, **options):
        (path := tmp_path / "log.csv").write_text(text, encoding="utf-8")
        return read_log(path, mappings, **options)

    return run


def lines(header, rows):
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    ("text", "amounts"),
    [
        ("ad;revenue;p\nA;500;0,5\nB;2.500;0,5\n", [500, 2500]),
        ("ad;revenue\nA;19,9\nB;2.500\n", [19.9, 2500]),
        ("ad;revenue\nA;1.000.000\nB;2.500\n", [1e6, 2500]),
        ('ad,revenue,p\nA,500,0.5\nB,"2,500",0.5\n', [500, 2500]),
        ("ad,revenue\nA,0.25\nB,2.500\n", [0.25, 2.5]),
        ("ad,revenue\nA,0\nB,2.125\n", [0, 2.125]),
        ("ad;revenue;p\nA;0;0,5\nB;2,125;0,5\n", [0, 2.125]),
        ('{"ad": "A", "revenue": 500}\n{"ad": "B", "revenue": 2.125}', [500, 2.125]),
        ("ad,revenue\nA,$40\nB,9 USD\nA,€0\nA, $ - \n", [40, 9, 0, 0]),
        ("ad,revenue,currency\nA,40,EUR\nB,9,eur\nA,0,USD\n", [40, 9, 0]),
        ("ad,revenue\nA,19.9\nB,\nA,\nB,\n", [19.9, 0, 0, 0]),
    ],
)
def test_amounts_that_can_be_read_in_one_way(read, text, amounts):
    assert read(text).rewards.tolist() == amounts


@pytest.mark.parametrize(
    "text",
    [
        "ad;revenue\nA;1.234\nB;2.500\n",
        "ad,revenue,p\nA,500,0.5\nB,2.500,0.5\n",
        "ad\trevenue\nA\t0\nB\t2.500\n",
        "ad,revenue\nA,1.234 €\nB,2.500 €\n",
    ],
)
def test_amounts_that_can_be_read_in_two_ways_need_the_decimal_mark(read, text):
    with pytest.raises(UserError, match=r"could mean \d{4} or \d\.\d{3}.* --decimal ,"):
        read(text)
    assert [read(text, decimal=mark).rewards[1] for mark in ".,"] == [2.5, 2500]


@pytest.mark.parametrize("amounts", ["$40|¥900", "40 EUR|9 SEK", "C$4|US$4", "$4 CAD|$4", "£1|₹9"])
def test_two_currencies_are_refused(read, amounts):
    with pytest.raises(UserError, match=r"line 3, .* one currency"):
        read("ad,revenue\nA,{}\nB,{}\n".format(*amounts.split("|")))


def test_two_currencies_in_a_column_of_their_own(read):
    text = "ad,clicked,revenue,Currency Code\nA,1,40,USD\nB,1,900,JPY\n"
    with pytest.raises(UserError, match=r"'JPY' stands beside 'USD'.* --column currency="):
        read(text, goal="revenue")
    assert read(text, "currency=", goal="revenue").rewards.tolist() == [40, 900]
    assert read(text).rewards.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("heading", "costs", "goal", "rewards"),
    [
        ("cost", [-1, 0], "clicks", [1, 0]),
        ("loss", [1, 0], "clicks", [0, 1]),
        ("cost_eur", [2.5, 4], "revenue", [-2.5, -4]),
        ("label", [-1, 0], "clicks", [1, 0]),
    ],
)
def test_a_cost_is_refused_as_a_reward_and_can_be_flipped(read, heading, costs, goal, rewards):
    text = "ad,{}\nA,{}\nB,{}\n".format(heading, *costs)
    with pytest.raises(UserError, match=f"--column cost={heading} turns it into a reward"):
        read(text, f"reward={heading}")
    log = read(text, f"cost={heading}")
    assert (log.goal, log.rewards.tolist()) == (goal, rewards)
    assert read(text, f"revenue={heading}").rewards.tolist() == costs


def test_a_time_that_is_named_as_the_reward_says_that_there_was_one(read):
    log = read("ad,bought\nA,2027-03-01 09:00\nB,NULL\n", "conversions=bought")
    assert (log.goal, log.rewards.tolist()) == ("conversions", [1, 0])


def test_a_reward_may_be_negative(read):
    assert read("ad,reward\nA,-1\nB,0\n").rewards.tolist() == [-1, 0]


DAYS = [f"2027-03-0{day},{ad}" for day in range(1, 6) for ad in "AB"]


@pytest.mark.parametrize(
    "text",
    [
        "ad,impressions,revenue\nA,1000,100\nB,100,50\n",
        'ad,Impr.,Clicks\nA,"1,000",31\nB,"2,000",12\n',
        "ad,sends,clicked\nA,3,0\nB,1,1\nA,2,0\n",
        "ad,views,revenue\nA,900,0\nB,800,0\nA,700,5.5\n",
        "ad,clicked,count\nA,1,3\nA,0,9\nB,1,2\nB,0,8\n",
        lines("date,ad,revenue", (f"{row},{n + 5}" for n, row in enumerate(DAYS))),
        lines("day,ad,revenue", (f"{row},{n + 5}" for n, row in enumerate(DAYS))),
        lines("Week,ad,conversions", (f"{n // 2},{'AB'[n % 2]},{n}" for n in range(10))),
    ],
)
def test_totals_are_refused(read, text):
    with pytest.raises(UserError, match=r"look like totals.* --column impressions="):
        read(text)


def test_rows_that_only_resemble_totals_are_read(read):
    assert len(read("ad,impressions,clicked\nA,1,1\nB,1,0\n")) == 2
    assert len(read("ad,page_views,revenue\nA,7,9.5\nB,2,0\nA,3,0\n")) == 3
    assert len(read("ad,impressions,clicked\nA,7,1\nB,2,0\n", "impressions=")) == 2
    assert len(read(lines("date,ad,revenue", (f"{row},5" for row in DAYS * 2)))) == 20
    assert len(read(lines("date,ad,revenue", (f"{row},5" for row in DAYS)), "impressions=")) == 10
    assert len(read(lines("day,ad,revenue", (f"{row},5" for row in DAYS * 2)))) == 20


@pytest.mark.parametrize("missing", ["", "NULL", "\\N", "None", "nan", "NA", "undefined", " - "])
def test_a_missing_id_joins_no_rows(read, missing):
    assert len(read("impression_id,ad,clicked\n" + f"{missing},A,0\n" * 9 + "7,A,1\n" * 2)) == 10


@pytest.mark.parametrize("placeholder", ["0", "-1", "unknown", "0000-0000"])
def test_an_id_in_very_many_rows_is_refused(read, placeholder):
    text = "impression_id,ad,clicked\n7,A,1\n" + f"{placeholder},A,0\n" * 9
    with pytest.raises(UserError, match=f"line 3, .*'{placeholder}' is in too many rows"):
        read(text)
    assert len(read(text, "impression_id=")) == 10


SHOWS = [f"{n},{100 + n},A,0" for n in range(40)]
CLICKS = [f"{n},{200 + n},A,1" for n in range(20)]


def test_a_row_for_a_click_is_no_second_show(read):
    log = read(lines("impression_id,time,ad,clicked", CLICKS + SHOWS + ["0,300,A,1"]))
    assert log.rewards.tolist() == [1] * 20 + [0] * 20


def test_two_orders_of_one_amount_at_two_times_both_count(read):
    text = "impression_id,time,ad,revenue\n1,10,A,0\n1,20,A,5\n1,30,A,5\n1,30,A,5\n"
    assert read(text).rewards.tolist() == [10]


def test_later_rows_that_may_be_clicks_or_shows_are_refused(read):
    text = lines("impression_id,time,ad,clicked", [*SHOWS, *CLICKS, "39,300,A,0"])
    with pytest.raises(UserError, match="some such rows look like clicks and others like shows"):
        read(text)
    assert [read(text, flag).rewards.mean() for flag in ("time=", "impression_id=")] == [
        0.5,
        20 / 61,
    ]


def test_ids_that_come_again_where_every_row_earns_are_shows(read):
    assert len(read("impression_id,time,ad,revenue\n1,10,A,3\n1,20,A,5\n")) == 2


def test_rows_for_clicks_show_under_an_id_of_another_name(read):
    text = lines("request_id,time,ad,clicked", SHOWS + CLICKS)
    with pytest.raises(UserError, match="--column impression_id=request_id joins them"):
        read(text)
    assert read(text, "impression_id=request_id").rewards.mean() == 0.5
    assert len(read(text, "impression_id=")) == 60


def test_users_who_come_back_are_not_taken_for_rows_of_clicks(tmp_path):
    users = np.random.default_rng(0).integers(30, size=600)
    log = drawn([0.5, 0.5], [0.2, 0.3], 600) | {"user_id": users}
    assert len(read_log(written(tmp_path, log))) == 600


def test_a_log_of_events_needs_an_id(read):
    text = "key,time,ad,event,revenue\n1,1,A,view,\n1,2,A,click,\n1,3,A,order,5\n2,4,B,view,\n"
    with pytest.raises(UserError, match="--column impression_id=NAME"):
        read(text)
    assert read(text, "impression_id=key").rewards.tolist() == [5, 0]


def events(header, show="view", click="click"):
    """Of 40 shows, 20 are clicked."""
    shows = [f"{n},{100 + n},A,{show}" for n in range(40)]
    return lines(header, shows + [f"{n},{200 + n},A,{click}" for n in range(20)])


@pytest.mark.parametrize(
    "words", [("view", "click"), ("Impression", "Ad Click"), ("banner_shown", "banner.clicked")]
)
def test_a_column_of_events_is_the_reward_where_there_is_no_other(read, words):
    log = read(events("impression_id,time,ad,event", *words))
    assert (log.goal, log.rewards.tolist()) == ("clicks", [1] * 20 + [0] * 20)


def test_each_refusal_of_a_log_of_events_leads_on(read):
    text = events("id,timestamp,group,action")
    with pytest.raises(UserError, match="Give --column reward=NAME"):
        read(text)
    with pytest.raises(UserError, match=r"impression_id=NAME.* event= .* reward=action"):
        read(text, "reward=action")
    with pytest.raises(UserError, match="only 0% of the rewards have the id and ad of a show"):
        read(text, "reward=action", "impression_id=timestamp", "time=")
    assert read(text, "reward=action", "impression_id=id").rewards.mean() == 0.5
    assert read(text, "reward=action", "event=", "impression_id=").rewards.mean() == 20 / 60


def test_the_goal_says_which_events_count(read):
    text = events("impression_id,time,ad,event") + "\n39,300,A,purchase\n38,300,A,no_click"
    assert read(text).rewards.tolist() == [1] * 20 + [0] * 20
    assert read(text, goal="conversions").rewards.tolist() == [0] * 39 + [1]
    with pytest.raises(UserError, match="has no conversions"):
        read(events("impression_id,time,ad,event"), goal="conversions")
    with pytest.raises(UserError, match="does not tell shows from clicks"):
        read("ad,event\nA,1\nB,0\n")


def test_events_with_no_show_are_no_shows(read):
    text, notes = events("impression_id,time,ad,event") + "\nx,1,A,click\ny,1,A,request", []
    assert read(text, on_note=notes.append).rewards.tolist() == [1] * 20 + [0] * 20
    assert "2 rows are events that belong to no show, and are left out." in notes


@pytest.mark.parametrize(
    ("heading", "show", "click"),
    [("kind", "impression", "click"), ("event_name", "banner_show", "banner_click")],
)
def test_rows_for_clicks_are_known_by_their_words(read, heading, show, click):
    with pytest.raises(UserError, match="in rows of their own"):
        read(f"ad,{heading},clicked\nA,{show},0\nA,{click},1\n")


def test_rows_that_say_how_each_impression_ended_are_all_shows(read):
    text = "impression_id,ad,event,clicked\n1,A,view,0\n2,A,click,1\n3,B,closed,0\n"
    assert read(text).rewards.tolist() == [0, 1, 0]


def with_stray(name, stray):
    return "ad,clicked,p\n" + f"{name},0,0.5\nB,1,0.5\n" * 9 + f"{stray},1,0.5\n"


@pytest.mark.parametrize(
    ("name", "stray"),
    [
        ("11", "11.0"),
        ("Big sale", "Big\u00a0 sale"),
        ("Big sale", "Big sale\u200b"),
        ("Café", "Cafe\u0301"),
    ],
)
def test_names_that_look_the_same_are_one_ad(read, name, stray):
    assert {*read(with_stray(name, stray)).names} == {name, "B"}


@pytest.mark.parametrize(
    ("name", "stray"), [("Red", "RED"), ("007", "7"), ("100000", "1e+05"), ("It's", "It\u2019s")]
)
def test_a_stray_spelling_is_refused(read, name, stray):
    with pytest.raises(UserError, match=r"line 20, .* seems to be the ad"):
        read(with_stray(name, stray))


@pytest.mark.parametrize("stray", ["NULL", "\\N", "None", "nan", "NA", "#N/A", "undefined"])
def test_a_missing_ad_is_refused(read, stray):
    with pytest.raises(UserError, match=r"line 20, .* stands for no ad"):
        read(with_stray("A", stray))


def test_a_row_of_totals_is_no_ad(read):
    with pytest.raises(UserError, match=r"line 4, .*'Total' seems to sum up the other rows"):
        read("ad,revenue\nA,5\nB,0\nTotal,5\n")
    assert read("ad,revenue\n" + "Rate,5\nTotal,0\n" * 2).names == ["Rate", "Total"]


@pytest.mark.parametrize(
    "names", [["BUY", "Buy"], ["1.1", "1.10"], ["1.0", "2.0"], ["Gift", "None"], ["EU", "NA"]]
)
def test_ads_that_were_really_drawn_keep_their_odd_names(read, names):
    assert read("ad,clicked,p\n" + "{},0,0.5\n{},1,0.5\n".format(*names) * 9).names == names


TEST = "ad,clicked\n" + "a=1,0\n" * 570 + '"b, c",1\n' * 430


@pytest.mark.parametrize(
    "split", [["a=1=57,b, c=43"], ["a=1=0.57", "b, c=.43"], ["b, c = 43%, a=1 = 57%"]]
)
def test_a_stated_split_gives_the_probabilities(read, split):
    log = read(TEST, split=split)
    assert log.probabilities == pytest.approx(np.array([0.57, 0.43])[log.arms])


def test_a_stated_split_is_among_the_eligible_ads(read):
    log = read("ad,clicked,eligible\nA,0,A|B\nB,1,B|C\nC,0,\n", split=["A=1,B=1,C=3"])
    assert log.probabilities == pytest.approx([0.5, 0.25, 0.6])


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("57:43", "as in --split 'a=1=57,b, c=43'"),
        ("a=1=57", "each ad one share"),
        ("a=1=57,b, c=0", "above 0"),
        ("a=1=43,b, c=57", "'a=1' was shown 570 times, where that split gives about 430"),
    ],
)
def test_a_split_must_be_whole_and_fit_the_counts(read, split, message):
    with pytest.raises(UserError, match=message):
        read(TEST, split=[split])


def test_a_split_that_changed_is_not_fixed(tmp_path):
    log = drawn(np.repeat([[0.8, 0.2], [0.2, 0.8]], 500, axis=0), [0.1, 0.1], 1000)
    file = written(tmp_path, log | {"time": times(1000)})
    with pytest.raises(UserError, match="add --column probability="):
        read_log(file, split=["even"])
    with pytest.raises(UserError, match="in the earlier half"):
        read_log(file, ["probability="], split=["even"])
