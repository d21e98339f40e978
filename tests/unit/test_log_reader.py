"""A log as people write it gives the clean one's rows, or a message that says why not."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from adbandit.evaluate.reader import read_log
from schemas.errors import UserError
from tests.support.logs import written


@pytest.fixture
def read(tmp_path):
    def run(text, *mappings, encoding="utf-8", **options):
        (path := tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return read_log(path, mappings, **options)

    return run


def rows_of(log):
    names = [log.names[arm] for arm in log.arms]
    return list(zip(names, log.rewards.tolist(), log.probabilities.tolist(), strict=True))


def sets_of(log):
    return [
        [name for name, has in zip(log.names, row, strict=True) if has]
        for row in log.sets[log.eligible]
    ]


@pytest.mark.parametrize(
    "text",
    [
        "arm,reward,probability\nRöd,1,0.25\nB,0,0.75\n",
        "\ufeffAd ID;Clicked;Propensity Score\r\nRöd;TRUE;0,25\r\nB;FALSE;0,75\r\n",
        "Report for March\n\nvariant\tis_click\tpscore\nRöd\tyes\t25%\n\n\t\t\nB\tno\t75 %\n",
        ",item_id,click,prob,\n0, Röd ,1.0,2.5e-1,\n1,B,0.0,.75\n",
        "creative,p,click\nRöd,0.25,t\nB,0.75,\n",
        "ad,p,click_time\nRöd,0.25,2027-03-01 09:00\nB,0.75,\n",
        "ad,p,clicked_at\nRöd,0.25,1801440000\nB,0.75,0\n",
        '{"ad": "Röd", "clicked": true, "p": 0.25}\n\n{"p": "0.75", "ad": "B", "clicked": 0}\n',
        '[\n {"ad": "Röd", "clicked": 1, "p": 0.25},\n {"ad": "B", "p": 0.75}\n]',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_ways_to_write_one_log(read, text, encoding):
    log = read(text.removeprefix("\ufeff" * (encoding == "utf-16")), encoding=encoding)
    assert (log.goal, rows_of(log)) == ("clicks", [("Röd", 1, 0.25), ("B", 0, 0.75)])


@pytest.mark.parametrize(
    "amounts", ["1234.5|0.25", "1.234,50 €|0,25 €", "$1,234.50|$0.25", "1 234,5|0,250"]
)
def test_amounts(read, amounts):
    log = read("arm;revenue\nA;{}\nB;{}\nB;0\n".format(*amounts.split("|")))
    assert (log.goal, log.rewards.tolist()) == ("revenue", [1234.5, 0.25, 0])


@pytest.mark.parametrize(
    "cells",
    [
        "2027-02-01T00:00:00Z|2027-01-31T01:00:00+01:00",
        "2027-02-01 00:00:00 UTC|2027-01-31",
        "1/2/2027 0:00|31/1/2027",
        "2/1/27 12:00 AM|1/31/27 12:00 AM",
        "1801440000|1801353600",
        "1801440000000000|1801353600000000",
        "46419|46418",
        "2027-01-31 17:00:00.000 -0700|2027-01-31 00:00:00 +0000 UTC",
        "2027-01-31 19:00:00 America/New_York|2027-01-31 00:00:00,000",
        "20270201T000000Z|20270131T000000Z",
        "Feb 1, 2027|Jan 31, 2027",
    ],
)
def test_rows_are_put_in_order_of_time(read, cells):
    log = read("time;arm;reward\n{};B;0\n{};A;1\n".format(*cells.split("|")))
    assert (log.rewards.tolist(), log.times[1] - log.times[0]) == ([1, 0], 86_400_000)


@pytest.mark.parametrize("days", ["2027-02-01|2027-01-31", "01.02.2027|31.01.2027"])
def test_a_date_and_a_time_of_day_are_joined(read, days):
    log = read("date,time,arm,reward\n{},9:00,B,0\n{},10:00:00,A,1\n".format(*days.split("|")))
    assert (log.rewards.tolist(), log.times[1] - log.times[0]) == ([1, 0], 23 * 3_600_000)


@pytest.mark.parametrize("cell", ["[1 2]", "[1. 2.]", "[np.int64(1), np.int64(2)]", "[1.0, 2.0]"])
def test_lists_of_numbered_ads(tmp_path, cell):
    columns = {"arm": "13", "reward": "01", "eligible_arms": [cell, "[3]"]}
    assert sets_of(read_log(written(tmp_path, columns))) == [["1", "2"], ["3"]]


@pytest.mark.parametrize("cell", ['["A", "B"]', "['A', 'B']", "['A' 'B']", "{A,B}", "A|B", "B; A"])
def test_lists_of_eligible_ads(tmp_path, cell):
    columns = {"arm": "ACC", "reward": "010", "eligible_arms": [cell, "C", ""]}
    assert sets_of(read_log(written(tmp_path, columns))) == [["A", "B"], ["C"], ["A", "B", "C"]]


def test_a_list_may_be_longer_than_the_csv_module_allows(tmp_path):
    names = [f"{number:0100}" for number in range(2000)]
    columns = {"arm": names[:2], "reward": "01", "eligible_arms": [json.dumps(names)] * 2}
    assert read_log(written(tmp_path, columns)).choices.tolist() == [2000, 2000]


def test_names_beyond_the_first_megabyte_keep_their_letters(read):
    for padding in range(3):
        log = read(f"arm,reward{' ' * padding}\n" + f"{'広告' * 30},1\n" * 6000)
        assert log.names == ["広告" * 30]


@pytest.mark.parametrize(
    ("text", "mappings", "message"),
    [
        ("", [], "the file is empty"),
        ("arm,reward\n", [], "but no rows"),
        ("thing,reward\nA,1\n", [], "--column arm=NAME. The columns are 'thing', 'reward'"),
        ("arm,won\nA,1\n", [], "--column reward=NAME"),
        ("ad,item,click\nA,x,1\n", [], "either of 'ad', 'item' could be the arm"),
        ("arm,reward\nA,1\n", ["arm=advert"], "arm=advert: no column has this name"),
        ("arm,reward\nA,1\n", ["advert=arm"], "OURS is one of arm"),
        ("arm,reward\nA,1\n", ["arm"], "write OURS=THEIRS"),
        ("arm,reward\nA,1\n,0\n", [], "line 3, column 1: .* an empty cell is not an ad's name"),
        ("arm,reward\nA,1\nB,0,7\n", [], "line 3, column 3: the row has 3 cells"),
        ("arm,reward\nA,1\n\nB,maybe\n", [], "line 4, column 2: .*'maybe' is not a number"),
        ("arm,reward\nA,1\nB,inf\n", [], "'inf' is not a number"),
        ("arm,click\nA,1\nB,0\nB,\n", [], "line 4, .* an empty cell is not a yes or no"),
        ("arm,click\nA,1\nTotal,17\n", [], "line 3, .*'17' is not a yes or no"),
        ("arm;revenue\nA;0\nB;1,234\n", [], "could mean 1234 or 1.234"),
        ("arm,reward,p\nA,1,0.5\nB,0,0\n", [], "line 3, column 3: .*'0' is not a probability"),
        ("arm,reward,p\nA,1,50\n", [], "'50' is not a probability"),
        ("arm,reward,eligible\nA,1,B|C\n", [], "line 2, .*'A', is not listed.* eligible_arms="),
        ("arm,reward,time\nA,1,1/2/2027\nB,0,2/1/2027\n", [], "the day or the month first"),
        ("arm,reward,time\nA,1,2027-01-01\nB,0,soon\n", [], "line 3, .*'soon' is not a time"),
        ("arm,reward,time\nA,1,09:00\n", [], "line 2, .* with --column time="),
        ("visit,won\nA,1\n", [], "Give --column arm=NAME --column reward=NAME"),
        ("arm,click_time\nA,2027-03-01\n", [], "'click_time' has a time in every row"),
        ("arm,reward,time\nA,1,5\nB,0,\n", [], "line 3, .*an empty cell is not a time"),
    ],
)
def test_what_cannot_be_read_is_named(read, text, mappings, message):
    with pytest.raises(UserError, match=message):
        read(text, *mappings)


def test_columns_can_be_named_and_every_guess_is_noted(read):
    text, notes = "Was,won,time,f1,f2,ua,device,x\nA,1,soon,1,1,a,tv,1\nB,0,late,2,2,b,pc,2\n", []
    given = "arm=was", "reward=won", "time=", "context.browser=ua"
    assert list(read(text, *given, on_note=notes.append).context) == ["device", "browser"]
    assert "'device' as context" in notes[0]
    assert "Not used: 'time', 'f1', 'f2', 'x'" in notes[1]
    assert list(read(text, *given, "context=f*,x").context) == ["browser", "f1", "f2", "x"]


def test_a_number_with_many_values_is_cut_into_bins(tmp_path):
    columns = {"arm": "AB" * 40, "reward": "01" * 40, "age": ["", *range(1, 80)]}
    labels, values = read_log(written(tmp_path, columns)).context["age"]
    assert (labels[values[0]], labels[values[1]], labels[values[79]]) == (
        None,
        "under 11",
        "70 or more",
    )


def test_the_user_is_told_of_bins_and_can_say_that_numbers_are_codes(tmp_path):
    file = written(tmp_path, {"arm": "AB" * 40, "reward": "01" * 40, "zip": range(100, 180)})
    notes = []
    assert len(read_log(file, ["context=zip"], on_note=notes.append).context["zip"].labels) == 9
    assert "cut into bins. If it holds codes, give --column category=zip." in notes.pop()
    labels = read_log(file, ["category=zip"], on_note=notes.append).context["zip"].labels
    assert (labels, notes) == ([None, *map(str, range(100, 180))], [])


NAMES = ["=SUM(1)", "007", "a;-b", "'tis", "1/2"]
PROTECTED = ["'=SUM(1)", "'007", "a;'-b", "'tis", "'1/2"]
EXPORT = {
    "impression_id": [f"i-{number}" for number in range(5)],
    "slot": [1] * 5,
    "probability": [0.1, 0.2, 0.3, 0.15, 0.25],
    "policy": ["adaptive"] * 5,
    "segment": [None] * 5,
    "holdout": [False] * 5,
    "clicked": [True, False, False, True, False],
    "conversions": [2, 0, 0, 0, 0],
    "revenue": [Decimal("59.900000"), *[Decimal(0)] * 4],
    "window_open": [False] * 5,
}
TIMES = [datetime(2027, 1, 5 - day, tzinfo=UTC) for day in range(5)]


def csv_export(folder):
    own = {"time": [time.isoformat() for time in TIMES], "arm": PROTECTED, "context.x": PROTECTED}
    return written(folder, EXPORT | own | {"eligible_arms": [json.dumps(PROTECTED)] * 4 + [""]})


def parquet_export(folder):
    own = {"time": TIMES, "arm": pa.array(NAMES).dictionary_encode(), "context.x": NAMES}
    table = pa.table(EXPORT | own | {"eligible_arms": [NAMES] * 4 + [None]})
    pq.write_table(table, folder / "log.parquet", row_group_size=2)
    return folder / "log.parquet"


@pytest.mark.parametrize("export", [csv_export, parquet_export])
def test_an_export_needs_no_flags_and_gives_back_the_true_names(tmp_path, export):
    notes = []
    log = read_log(export(tmp_path), on_note=notes.append)
    expected = zip(NAMES, EXPORT["clicked"], EXPORT["probability"], strict=True)
    assert (rows_of(log), notes) == (list(expected)[::-1], [])
    assert log.choices.tolist() == [5] * 5
    assert list(log.context) == ["x"]
    assert {*log.context["x"].labels} == {None, *NAMES}
    assert read_log(export(tmp_path), goal="revenue").rewards.tolist() == [0, 0, 0, 0, 59.9]
    assert read_log(export(tmp_path), ["reward=conversions"]).goal == "conversions"


DEVICES = ["tv", "pc", None, "tv", "pc"]


@pytest.mark.parametrize(
    "columns",
    [
        {"context.device": DEVICES},
        {"context_device": DEVICES},
        {"context": [{"device": each} for each in DEVICES]},
        {"context.device": DEVICES, "context_device": DEVICES},
    ],
)
def test_an_attribute_has_three_spellings(tmp_path, columns):
    table = pa.table(EXPORT | {"arm": NAMES, "eligible_arms": [NAMES] * 5} | columns)
    pq.write_table(table, parquet := tmp_path / "log.parquet")
    lines = (json.dumps(row, default=str) for row in table.to_pylist())
    (text := tmp_path / "log.jsonl").write_text("\n".join(lines))
    for file in (parquet, text):
        [(name, (labels, values))] = read_log(file).context.items()
        assert (name, [labels[value] for value in values]) == ("device", DEVICES)


@pytest.mark.parametrize(
    "kind", [pa.timestamp("s"), pa.timestamp("ns"), pa.timestamp("us", "Asia/Tokyo"), pa.date32()]
)
def test_the_types_of_parquet_are_taken_at_their_word(tmp_path, kind):
    columns = {
        "time": pa.array(TIMES[:2]).cast(kind),
        "arm": [11.0, 12.0],
        "revenue": [2.125, 500.0],
        "age": [float("nan"), 30.0],
    }
    pq.write_table(pa.table(columns), file := tmp_path / "part-0")
    log = read_log(file)
    assert (log.names, log.rewards.tolist()) == (["11", "12"], [500, 2.125])
    assert (log.times[1] - log.times[0], log.context["age"].labels) == (86_400_000, [None, "30"])


def test_in_an_export_every_name_and_id_is_meant(tmp_path):
    names = ["null", "1", "1.0", "Red", "red"]
    own = {"arm": names, "eligible_arms": "     ", "impression_id": ["null"] * 5, "slot": range(5)}
    log = read_log(written(tmp_path, EXPORT | own))
    assert ({*log.names}, log.earlier_slots.tolist()) == ({*names}, [0, 1, 2, 3, 4])


def test_only_an_export_has_its_quotes_taken_off(read):
    assert read("arm,reward\n'007,1\n").names == ["'007"]


def test_rows_that_two_exports_share_count_once(tmp_path):
    header, *rows = csv_export(tmp_path).read_text().splitlines(keepends=True)
    (path := tmp_path / "both.csv").write_text("".join([header, *rows, *rows[:2]]))
    notes = []
    assert len(read_log(path, on_note=notes.append)) == 5
    assert notes == ["2 rows are copies of others, and are left out."]


def test_an_id_that_comes_again_later_is_another_impression(read):
    log = read("time,impression_id,slot,arm,reward\n9,x,2,B,0\n1,x,1,A,0\n1,x,2,B,0\n9,x,1,A,1\n")
    assert (log.times.tolist(), log.earlier_slots.tolist()) == (
        [1000, 1000, 9000, 9000],
        [0, 1] * 2,
    )


def test_faults_of_a_parquet_file(tmp_path):
    (path := tmp_path / "log.parquet").write_text("arm,reward\nA,1\n")
    with pytest.raises(UserError, match="cannot be read as Parquet"):
        read_log(path)
    pq.write_table(pa.table({"arm": [7, None], "reward": [1, 0]}), path)
    with pytest.raises(UserError, match="row 2, under 'arm', an empty cell"):
        read_log(path)


def test_a_show_with_a_row_for_each_click_or_order_keeps_them_all(read):
    clicks = read("impression_id,arm,clicked\n1,A,0\n2,B,0\n1,A,1\n1,A,1\n")
    assert clicks.rewards.tolist() == [1, 0]
    orders = read("impression_id,arm,revenue\n1,A,5\n1,A,0\n1,A,20\n2,B,0\n")
    assert orders.rewards.tolist() == [25, 0]


def test_an_id_at_two_times_is_noted(read):
    notes = []
    text = "impression_id,time,arm,clicked\n1,1772366400,A,1\n1,1772366405,A,0\n"
    assert len(read(text, on_note=notes.append)) == 2
    assert "An id at another time counts as an ad shown again (1 of the rows)." in notes


@pytest.mark.parametrize(("key", "column"), [("ad", 0), ("reward", 1)])
def test_a_sorted_log_is_not_taken_to_be_in_order_of_time(read, key, column):
    rows = [("AB"[n % 2], int(n % 5 == 0)) for n in range(200)]

    def read_rows(rows):
        notes, text = [], "".join(f"{arm},{reward},0.5\n" for arm, reward in rows)
        return read("arm,reward,probability\n" + text, on_note=notes.append), notes

    log, notes = read_rows(sorted(rows, key=lambda row: row[column]))
    assert notes == [f"The rows have no time and are sorted by {key}, so they are shuffled."]
    assert 35 < log.arms[:100].sum() < 65 and 10 < log.rewards[:100].sum() < 30
    log, notes = read_rows(rows)
    assert notes == [] and log.rewards.tolist() == [reward for _, reward in rows]
