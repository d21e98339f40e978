"""The reader of tables loses no row, and reads nothing but the file that it is given."""

import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from schemas.errors import UserError
from schemas.tables.table import TableFile


def rows_of(path):
    with closing(TableFile(path)) as table:
        return [(row.line, row.cells) for row in table]


@pytest.fixture
def read(tmp_path):
    def run(content):
        (path := tmp_path / "t").write_bytes(content.encode() if type(content) is str else content)
        return rows_of(path)

    return run


def test_ragged_rows_are_all_kept_and_blank_lines_are_counted(read):
    assert read("a,b\n\n1\n,,\n\t\n#2,3,4\n") == [
        (1, ["a", "b"]),
        (3, ["1"]),
        (6, ["#2", "3", "4"]),
    ]


def test_quotes_as_they_are_typed_and_as_programs_write_them(read):
    rows = read('"Big" sale,   "a, b",5" disk\n"x,  ""y"" z",1,"c" \n')
    assert [[cell.strip() for cell in cells] for _, cells in rows] == [
        ["Big sale", "a, b", '5" disk'],
        ['x,  "y" z', "1", "c"],
    ]


def test_quotes_with_a_backslash_before_them(read):
    rows = read('a,b\n1,"say \\"hi\\", twice"\n2,"x\\" y"\n')
    assert [cells[1] for _, cells in rows] == ["b", 'say "hi", twice', 'x" y']
    assert read('"C:\\","[""a\\""b""]"\n') == [(1, ["C:\\", '["a\\"b"]'])]


def test_json_keeps_its_text_and_a_key_that_comes_late(read):
    rows = read('{"day": "01-02-2027", "id": 12345678901234567890123}\n' * 30_000 + '{"x": [1]}')
    assert rows[:2] == [(0, ["day", "id", "x"]), (1, ["01-02-2027", "12345678901234567890123"])]
    assert rows[-1] == (30_001, ["", "", "[1]"])


def test_utf_16_of_over_a_megabyte(read):
    assert len(read((f"{'é' * 1000},1\n" * 600).encode("utf-16"))) == 600


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n1,2\n\n"3,4\n5,6\n', "line 4: a quoted cell does not end"),
        ("a,b\n" * 60 + "1,2,3,4,5\n", "line 61: the row has more cells than the header"),
        ('{"a": 1}\n{"a": ', "cannot be read as Parquet or JSON lines: Malformed JSON"),
        ('{"a": ' * 2000 + "1" + "}" * 2000, "depth"),
        ("é,1\n".encode() * 300_000 + "é,1\n".encode("cp1252"), "mixes encodings"),
    ],
    ids=["open quote", "long row", "cut JSON", "deep JSON", "two encodings"],
)
def test_a_broken_file_gets_one_line(read, content, message):
    with pytest.raises(UserError, match=message) as caught:
        read(content)
    assert "\n" not in str(caught.value) and "/copy" not in str(caught.value)


@pytest.mark.parametrize("name", ["*", "[a]", "?", "it's", "s3:/bucket/a", "a=1/b", "~"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    for stem, value in (("a", "other"), (name, "mine")):
        Path(stem).parent.mkdir(parents=True, exist_ok=True)
        Path(f"{stem}.csv").write_text(f"a\n{value}\n")
        with Path(f"{stem}.parquet").open("wb") as file:
            pq.write_table(pa.table({"a": [value]}), file)
    for suffix in ("csv", "parquet"):
        assert [cells for _, cells in rows_of(Path(f"{name}.{suffix}"))] == [["a"], ["mine"]]


def test_duckdb_can_reach_only_its_copy_which_goes_when_it_is_closed(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    (path := tmp_path / "t.csv").write_text("a\n1\n")
    with closing(TableFile(path)) as table:
        with pytest.raises(UserError, match="disabled by configuration"):
            table.fetch(f"FROM read_csv('{path}')")
        for verb in ("install", "load"):
            assert table.fetch(f"SELECT current_setting('auto{verb}_known_extensions')") == [False]
        assert any(scratch.iterdir())
    assert not any(scratch.iterdir())


def test_the_worker_and_the_gateway_do_not_load_duckdb():
    modules = "adbandit.cli, adbandit.gateway.server, worker.pipeline.loop"
    script = f"import sys, {modules}; print('duckdb' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
