import json
import tracemalloc

import pytest

from producer.click_file import ClickFile
from schemas.errors import UserError
from tests.support.servers import ROOT, shared_file

CLEAN = "Café,Niño,Ad 3\n1,0,0\n0,0,1\n0,0,0\n"
ROWS = [(True, False, False), (False, False, True), (False, False, False)]


def read(tmp_path, content):
    path = tmp_path / "clicks.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return ClickFile(path)


def cells(yes, no, text=CLEAN):
    header, body = text.split("\n", 1)
    return header + "\n" + body.translate({ord("1"): yes, ord("0"): no})


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "excel text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "excel csv": CLEAN.encode("cp1252"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Clicks, March 2026\n\n" + CLEAN,
    "title as wide as the data": "Clicks, exported March 3, 2026\n" + CLEAN,
    "padded title": "Clicks,,\n" + CLEAN,
    "title with a number": "Export,1\n" + CLEAN,
    "several titles": "Clicks\nExport,1\nSpring, final\n\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": cells('"1"', '"0"'),
    "floats": cells("1.0", "0.0"),
    "decimal commas": cells("1,0", "0,0", CLEAN.replace(",", ";")),
    "exponents": cells("1.000e+00", "0.000e+00"),
    "words": cells("TRUE", "false"),
    "postgres": cells("t", "f"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "aligned quotes": cells('"1"', '"0"').replace(",", ",   "),
    "json lines": "".join(
        json.dumps(dict(zip(["Café", "Niño", "Ad 3"], row, strict=True))) + "\n" for row in ROWS
    ),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "pandas index": ",Café,Niño,Ad 3\n0,1,0,0\n1,0,0,1\n2,0,0,0\n",
    "pandas index, saved twice": ",Unnamed: 0,Café,Niño,Ad 3\n0,0,1,0,0\n1,1,0,0,1\n2,2,0,0,0\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(tmp_path, form):
    clicks = read(tmp_path, SAVED_AS[form])
    assert (clicks.arms, list(clicks), clicks.rows) == (["Café", "Niño", "Ad 3"], ROWS, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("names", [["Save 5 €", "Save 10 €"], ["Acme™", "Acme®"], ["1", "2", "3"]])
def test_names_are_read_as_written_also_in_a_short_file(tmp_path, names, encoding):
    text = ",".join(names) + "\n" + (",".join("0" * len(names)) + "\n") * 10
    assert read(tmp_path, text.encode(encoding)).arms == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("A,B\n1,0\n0,2\n", "line 3, column 2: '2' under 'B'"),
        ("A,B\n1,maybe\n0,1\n", "line 2, column 2: 'maybe'"),
        ("A,B\n1,0\n,1\n", "line 3, column 1: ''"),
        ("A,B\n1,0\n0,0.5\n", "line 3, column 2"),
        ("A,B,C\n1,0,0\n\n0,1\n1,0,0\n", "line 4, column 3: the row has 2 cells"),
        ("A,B\n1,0\n0,1,1\n1,0\n", "line 3, column 3: the row has 3 cells"),
        ("A,B\n1,0,x\n1,0,0\n", "line 2, column 3: the row has 3 cells"),
        ("A,B,A\n1,0,0\n", "line 1, column 3: 'A' already names column 1"),
        ("A,,C\n1,0,0\n", "line 1, column 2: an ad needs a name"),
        ("1,0\n0,1\n", "line 1, column 1: the first row must name the ads"),
        ("A\n1\n", "must name 2 to"),
        ("A,B\n", "no rows"),
        ("", "empty"),
        (b"PK\x03\x04\x14\x00\x06\x00\x08", "not a text file"),
    ],
)
def test_faults_name_their_place(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


BODY = "0,0,0\n1,1,0\n0,0,1\n"
INPUTS = ROOT / "tests/inputs"


@pytest.mark.parametrize("header", ["Red,Blue,Green", "101,102,103", "May 2026, June 2026, Rest"])
@pytest.mark.parametrize("title", ["", "Clicks\n\n"])
@pytest.mark.parametrize(
    "row",
    [
        "8,19,11",
        "1,19,0",
        "8,,11",
        "8,19,11,38",
        "Total,19,11",
        "Total",
        '"1,200","3,400",950',
        "0.1,0.5,0.2",
        "12%,4.5 %,30%",
        "$5,$7,$9",
        "300x250,728×90,160 x 600",
        "15s,30s,60s",
        "clicks,clicks,clicks",
        "clicked,clicked,clicked",
        "(0/1),(0/1),(0/1)",
        "bool,int,flag",
        "(taps),(views),[plays]",
    ],
)
def test_a_row_under_the_header_never_replaces_it(tmp_path, title, header, row):
    with pytest.raises(UserError, match=f"csv: line {4 if title else 2}[:,]"):
        read(tmp_path, f"{title}{header}\n{row}\n{BODY}")


@pytest.mark.parametrize(
    "top",
    [
        "Red,Blue,Green\nsmall,medium,large",
        "Red, Blue, Green\nbanner,video,popup",
        "Report,Spring,2026-03-01\nRed,Blue,Green",
        "May 2026, June 2026, Rest\nsmall,medium,large",
        "Red, Blue, Sale 2026\nsmall,medium,large",
        "Ad,Ad,Ad\nRed,Blue,Green",
        "8,19,11\nRed,Blue,Green",
        "Clicks, March 3, 2026\n7,8,9",
        "Red,Blue,\n8,19,11",
    ],
)
def test_two_rows_that_could_be_the_header_are_both_named(tmp_path, top):
    with pytest.raises(UserError, match=r"line 2: .* line 1 "):
        read(tmp_path, f"{top}\n{BODY}")


@pytest.mark.parametrize(
    "header",
    [
        "101,102,103",
        "0,1,2",
        "300x250,728x90,160x600",
        "Control,Variant,Treatment",
        "Click,Tap,Press",
        "User,Admin,Guest",
        "ID,MY,SG",
        "Yes,No,Maybe",
        "Yes,No,Experiment",
        "Variant,Yes,No",
        "Cohort,Click,Tap",
        "On,Off,T",
        "clicked_red,clicked_blue,clicked_green",
    ],
)
def test_ads_may_have_names_like_those_of_other_things(tmp_path, header):
    clicks = read(tmp_path, f"Clicks\n{header}\n{BODY}")
    assert (clicks.arms, clicks.rows, clicks.notes) == (header.split(","), 3, [])


@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize(
    ("heading", "ids"),
    [
        ("user_id", ["1001", "1002", "1003"]),
        ("Viewer ID", ["0", "1", "0"]),
        ("id", ["0", "1", "2"]),
        ("visitor", ["ann", "bo", "ann"]),
        ("email", ["a@example.com", "", "c@example.com"]),
        ("Kunde", ["9f-a1", "07-c2", "e4-00"]),
    ],
)
def test_a_column_of_viewer_ids_is_skipped_with_a_note(tmp_path, place, heading, ids):
    rows = [line.split(",") for line in CLEAN.splitlines()]
    for row, cell in zip(rows, [heading, *ids], strict=True):
        row.insert(place, cell)
    clicks = read(tmp_path, "Clicks\n" + "".join(";".join(row) + "\n" for row in rows))
    assert (clicks.arms, list(clicks)) == (["Café", "Niño", "Ad 3"], ROWS)
    [note] = clicks.notes
    assert f"column {place + 1}, {heading!r}, is skipped" in note


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user_id,A,B\nTotal,8,19\n7,0,1\n8,1,0\n", "line 2: .* totals"),
        ("user_id,A,B\n,0.1,0.5\n7,0,1\n8,1,0\n", "line 2: .* totals"),
        ("user_id,A,B\nTotal,1,1\n7,0,1\n8,1,0\n", "line 2, column 1: the row 'Total'"),
        (",A,B\n0,0,1\n1,1,0\nSum,1,1\n", "line 4, column 1: the row 'Sum'"),
        ("user_id,A,B\n7,0,1\n8,1,x\n", "line 3, column 3: 'x' under 'B'"),
        ("A,B\n-,-\n0,1\n", "line 2: .* units"),
        ("user_id,A\n7,0\n8,1\n9,1\n", "must name 2 to"),
        ("1001,0,1\n1002,1,0\n1003,0,0\n", "the first row must name the ads"),
        ("A,B,C\n0,1,0.25\n1,0,0.5\n0,0,0.75\n", "'0.25' under 'C'"),
        ("country,A,B\nde,0,1\nfr,1,0\nde,0,0\n", "'de' under 'country' .* one column per ad"),
    ],
)
def test_skipping_ids_hides_no_fault(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        "ad,clicked\nRed,1\nBlue,0\nRed,0\n",
        "ad,clicked\nRed,\nBlue,1\nRed,\n",
        "ad,event\nRed,view\nBlue,click\n",
        "Clicked,Ad ID\n1,0\n0,1\n",
        "arm,reward\n0,1\n1,0\n2,0\n",
        "variant;converted\n0;no\n1;yes\n",
        "action,reward\n0,1\n1,0\n",
        "is_new,isClick\n0,1\n1,0\n",
        "user_id,treatment,click,mobile\n7,0,1,1\n8,1,0,1\n9,1,0,0\n",
        ",creative_id,y\n0,0,1\n1,1,0\n",
        "Clicks\n\nitem_id,position,click\n14,3,0\n10,1,1\n",
        "colour,click,mobile\nRed,1,0\nBlue,0,0\nRed,0,1\n",
        "Motiv,Treffer\nRot,1\nBlau,0\nGelb,0\n",
        "visit,experiment,yes,no\nv0,old,1,0\nv1,new,0,1\nv2,old,0,0\n",
        "experiment,yes,no\n0,1,0\n1,0,1\n",
        "Tag,Motiv,Umsatz,Neu,Mobil\nMo,Rot,5,0,1\nMo,Blau,7,1,0\nDi,Rot,5,1,1\n",
        "Zeit,Motiv,Treffer\n10:00,17,1\n10:01,23,0\n10:02,17,0\n",
    ],
)
def test_a_log_of_impressions_is_never_read_as_ads(tmp_path, content):
    with pytest.raises(UserError, match=r"one row per impression.*--column.*one column per ad"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("totals-on-top.csv", "line 2: .* totals"),
        ("rates-on-top.csv", "line 2: .* rates"),
        ("long-log.csv", "one row per impression"),
        ("long-log-two-ads.csv", "one row per impression"),
    ],
)
def test_whole_files_in_another_layout(name, message):
    with pytest.raises(UserError, match=message):
        ClickFile(INPUTS / name)


def test_a_whole_file_with_viewer_ids():
    clicks = ClickFile(INPUTS / "viewer-id-column.csv")
    assert (clicks.arms, clicks.rows) == (["Red", "Blue", "Green"], 40)
    assert [sum(column) for column in zip(*clicks, strict=True)] == [8, 19, 11]


def test_a_header_longer_than_one_cell_may_be(tmp_path):
    names = [f"ad {number:0150}" for number in range(1000)]
    assert read(tmp_path, ",".join(names) + "\n" + "0," * 1000 + "\n").arms == names


def test_a_public_log_of_impressions():
    with pytest.raises(UserError, match="one row per impression"):
        ClickFile(shared_file("open-bandit-random.csv"))


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(rows):
        path = tmp_path / f"{rows}.csv"
        path.write_text("A,B,C,D,E,F\n" + "1,0,0,1,0,0\n" * rows)
        tracemalloc.start()
        assert ClickFile(path).rows == rows
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(300_000) < peak(100_000) * 1.2


def test_public_copies_of_the_tutorial_file():
    clean = ClickFile(shared_file("Ads_CTR_Optimisation.csv"))
    sums = [sum(column) for column in zip(*clean, strict=True)]
    assert sums == [1703, 1295, 728, 1196, 2695, 126, 1112, 2091, 952, 489]
    copy = ClickFile(shared_file("ads-tabs-crlf.csv"))
    assert (copy.arms, list(copy)) == (clean.arms, list(clean))
    with pytest.raises(UserError, match="line 10002, column 1"):
        ClickFile(shared_file("ads-totals-row.csv"))
