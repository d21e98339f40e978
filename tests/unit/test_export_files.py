"""The two formats of an export, and the file that they go to."""

import csv
import io
import json
import resource
import sys
from array import array
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from adbandit.export import parquet_file
from adbandit.export.columns import Export
from adbandit.export.files import replacing, writer_for
from adbandit.export.period import period
from schemas.errors import UserError
from schemas.limits import MAX_ORDER_VALUE, MAX_ORDERS
from schemas.money import MILLIONTHS
from schemas.times import read_time
from worker.replay.shown import ShownAd

AD = ShownAd(0, "i", "uniform", {}, False, False, 1, "A", 0.5, None, 0, 0, None)
AS_TEXT = {
    "=1+1": "'=1+1",
    " @SUM(A1)": "' @SUM(A1)",
    "a;-2": "a;'-2",
    "007": "'007",
    "1/2": "'1/2",
    "1234567890123456789": "'1234567890123456789",
    "two\nlines": "two\\nlines",
    'Zürich, "new"': 'Zürich, "new"',
    "42": "42",
}


def written(suffix, ads, arms=("A",), attributes=("segment",)):
    file = io.BytesIO()
    writer_for(Path(f"x.{suffix}"))(file, Export(arms, attributes, ads))
    file.seek(0)
    if suffix == "parquet":
        return pq.read_table(file).to_pylist()
    return list(csv.DictReader(io.TextIOWrapper(file, "utf-8", newline="")))


@pytest.mark.parametrize(("name", "in_csv"), AS_TEXT.items())
def test_names_stay_text_in_csv_and_are_exact_in_parquet(name, in_csv):
    viewer, eligible = {"segment": name, "a,b": name}, array("H", [0]).tobytes()
    ad = AD._replace(impression_id=name, arm=name, viewer=viewer, eligible=eligible)
    for suffix, expected, as_list in (("csv", in_csv, json.loads), ("parquet", name, list)):
        [row] = written(suffix, [ad], [name], ["segment", "a,b"])
        cells = [row[column] for column in ("impression_id", "arm", "segment", "context.a,b")]
        assert cells + as_list(row["eligible_arms"]) == [expected] * 5


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_revenue_is_exact_from_a_millionth_to_the_most_that_an_ad_can_earn(suffix):
    amounts = [0, 1, 59_900_000, MAX_ORDERS * MAX_ORDER_VALUE * MILLIONTHS - 1]
    rows = written(suffix, [AD._replace(revenue=amount) for amount in amounts])
    assert [Decimal(row["revenue"]) * MILLIONTHS for row in rows] == amounts


def test_parquet_is_written_a_group_of_rows_at_a_time(monkeypatch):
    monkeypatch.setattr(parquet_file, "_GROUP_ROWS", 4)
    monkeypatch.setattr(parquet_file, "_GROUP_ELIGIBLE_BYTES", 5)
    lists = [None] * 5 + [[0, 2], [1], None, [2]]
    ads = [AD._replace(eligible=each and array("H", each).tobytes()) for each in lists]
    parquet_file.write_parquet(file := io.BytesIO(), Export(list("ABC"), ["segment"], ads))
    read = pq.ParquetFile(file)
    assert [read.metadata.row_group(n).num_rows for n in range(read.num_row_groups)] == [4, 3, 2]
    assert read.read()["eligible_arms"].to_pylist() == [None] * 5 + [["A", "C"], ["B"], None, ["C"]]


def test_nested_parquet_has_only_names_that_bigquery_takes():
    attributes = ["segment", "geo.city", "geo city", "Geo_City", "2g"]
    ads = [AD._replace(viewer={name: name for name in attributes}), AD]
    write = writer_for(Path("x.parquet"), nested=True)
    write(file := io.BytesIO(), Export(["A"], attributes, ads))
    known, unknown = pq.read_table(file).to_pylist()
    names = ["geo_city", "geo_city_", "Geo_City__", "_2g"]
    assert known["context"] == dict(zip(names, attributes[1:], strict=True))
    assert unknown["context"] == dict.fromkeys(names)
    assert known["segment"] == "segment" and not any("." in name for name in known)
    # Parquet has no empty struct.
    write(file := io.BytesIO(), Export(["A"], ["segment"], [AD]))
    assert pq.read_table(file).to_pylist() == written("parquet", [AD])
    with pytest.raises(UserError, match=r"needs a \.parquet file"):
        writer_for(Path("x.csv"), nested=True)


def test_without_pyarrow_csv_works_and_parquet_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert len(written("CSV", [AD])) == 1
    with pytest.raises(UserError, match=r"\[parquet\] extra"):
        writer_for(Path("x.parquet"))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_full_disk_leaves_the_earlier_file_and_nothing_else(tmp_path, suffix):
    (path := tmp_path / f"x.{suffix}").write_text("earlier")
    ads = (AD._replace(impression_id=f"i-{n**7}") for n in range(30_000))
    limits, write = resource.getrlimit(resource.RLIMIT_FSIZE), writer_for(path)
    with pytest.raises(UserError, match=r"cannot write .* too large"), replacing(path) as file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
        try:
            write(file, Export(["A"], ["segment"], ads))
            file.flush()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_a_file_that_is_replaced_keeps_its_permissions_and_its_links(tmp_path):
    (path := tmp_path / "x.csv").touch(0o600)
    (link := tmp_path / "latest.csv").symlink_to(path)
    with replacing(link) as file:
        file.write(b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    assert link.is_symlink()


def test_a_day_is_included_at_either_end_and_a_time_only_at_the_start():
    first, second = read_time("2027-03-01T00:00Z"), read_time("2027-03-02T00:00Z")
    assert period("2027-03-01", "2027-03-01") == range(first, second)
    assert period("2027-03-01 01:00+01:00", "2027-03-02t00:00:00z") == range(first, second)


@pytest.mark.parametrize("text", ["2027-03-01T09:00", "2027-02-30", "01/03/2027", "20270301", ""])
def test_an_unclear_time_is_refused(text):
    with pytest.raises(UserError, match=r"--until: .* with its zone"):
        period(None, text)
