"""From a file to a DuckDB query that gives each of its cells as text.

DuckDB splits the rows, but guesses neither their layout nor their types. Left to guess, it takes
all rows above a ragged one for titles, and reads 01-02-2027 as a day in February.
"""

import math
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
from duckdb import DuckDBPyConnection
from duckdb.sqltypes import DuckDBPyType

from schemas.errors import UserError
from schemas.tables.table import literal

HEAD_ROWS = 50

_HEAD_BYTES = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# The comma is last and so loses a tie, since it also stands inside numbers and names.
_SEPARATORS = "\t;|,"
_QUOTED = re.compile(r'"[^"]*"')
_PADDING = re.compile(f'(?<=[{_SEPARATORS}] ) +(?="[^"])')
_QUOTED_START = re.compile(rf'(?<![^{_SEPARATORS}])"([^"\\{_SEPARATORS}]+)"(?= +\w)')
# Spark and MySQL write a quote inside a cell in this way, where others write it twice.
_ESCAPED_QUOTE = re.compile(r'[^\\]\\"\w')
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
# DuckDB drops the rest of a file in which a quote is never closed. After such a quote this row is
# an error, and otherwise it is blank.
_LAST_ROW = '\n"\N{NO-BREAK SPACE}"\n'
_NUMBER_TYPE = re.compile(r"u?(tiny|small|big|huge)int|u?integer|float|double|decimal")


class Field(NamedTuple):
    sql: str
    name: str = ""
    """Empty in CSV, where the names are a row like any other."""
    is_number: bool = False
    """Whether the file itself says so."""


class Source(NamedTuple):
    sql: str
    fields: list[Field]
    separator: str = ""
    """Empty unless it is CSV."""


def open_source(db: DuckDBPyConnection, path: Path, copy: Path) -> Source:
    """DuckDB reads only the copy, so it never takes a file's name for a pattern or a URL."""
    if not path.is_file():
        problem = "this is a folder or a pipe" if path.exists() else "there is no such file"
        raise UserError(f"{path}: {problem}. Name a CSV, JSON lines or Parquet file")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES) + file.readline()
    if head.startswith(b"PAR1\x15") or path.suffix.lower() in (".parquet", ".pq"):
        shutil.copyfile(path, copy)
        return _parquet(db, literal(copy))
    with path.open(encoding=_encoding(path, head)) as text, copy.open("w", encoding="utf-8") as out:
        first_lines = list(islice(filter(str.strip, text), HEAD_ROWS))
        text.seek(0)
        if _JSON_START.match("".join(first_lines)):
            shutil.copyfileobj(text, out)
            out.flush()
            return _json(db, literal(copy))
        out.writelines(map(_tidied, text))
        out.write(_LAST_ROW)
    return _csv(literal(copy), first_lines)


def _encoding(path: Path, head: bytes) -> str:
    if len(head) > _HEAD_BYTES and len(head) % 2:
        # In UTF-16, the line ended in the middle of a character.
        head += b" "
    # The first that fits, since the library's own ranking takes "5 €" for Windows-1252.
    matches = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, threshold=math.inf)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in str(match):
        raise UserError(f"{path}: this is not a text file; save it as CSV UTF-8")
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding


def _tidied(line: str) -> str:
    """DuckDB does not count empty lines, and trips on `1,   "a"` and on `"Big" sale`."""
    if line.isspace():
        return " \n"
    if '  "' in line or '" ' in line:
        return _QUOTED_START.sub(r"\1", _PADDING.sub("", line))
    return line


def _csv(file: str, first_lines: list[str]) -> Source:
    lines = _QUOTED.sub("", "".join(first_lines)).split("\n")

    def lines_split_alike(separator: str) -> int:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        return max(counts.values(), default=0)

    separator = max(_SEPARATORS, key=lines_split_alike)
    escape = "\\" if any(map(_ESCAPED_QUOTE.search, first_lines)) else '"'
    # There is a column to spare, in which a row that is too long shows.
    names = [f"c{n}" for n in range(max(line.count(separator) for line in lines) + 2)]
    return Source(
        f"""read_csv(
            {file}, auto_detect = false, header = false, columns = {dict.fromkeys(names, "TEXT")},
            delim = '{separator}', quote = '"', escape = '{escape}',
            null_padding = true, parallel = false
        )""",
        list(map(Field, names)),
        separator,
    )


def _json(db: DuckDBPyConnection, file: str) -> Source:
    # These make a column of every key, however late or seldom it comes.
    found = db.sql(
        f"""FROM read_json(
            {file}, records = true,
            sample_size = -1, field_appearance_threshold = 0, map_inference_threshold = -1
        )"""
    )
    columns = list(zip(found.columns, found.types, strict=True))
    as_text = ", ".join(f"{_quoted(name)}: {literal(_as_text(kind))}" for name, kind in columns)
    fields = [
        Field(sql, name, bool(_NUMBER_TYPE.fullmatch(kind.id)))
        for sql, name, kind in _flattened(columns)
    ]
    return Source(f"read_json({file}, records = true, columns = {{{as_text}}})", fields)


def _as_text(kind: DuckDBPyType) -> str:
    if kind.id != "struct":
        return "TEXT"
    return f"STRUCT({', '.join(f'{_quoted(name)} TEXT' for name, _ in kind.children)})"


def _parquet(db: DuckDBPyConnection, file: str) -> Source:
    source = f"read_parquet({file}, hive_partitioning = false)"
    found, fields = db.sql(f"FROM {source}"), []
    for sql, name, kind in _flattened(list(zip(found.columns, found.types, strict=True))):
        if kind.id in ("list", "array"):
            sql = f"to_json({sql})"
        elif kind.id.startswith("timestamp"):
            sql = f"epoch_ms({sql}::TIMESTAMP)"
        elif kind.id == "float":
            sql = f"{sql}::DOUBLE"
        fields.append(Field(f"{sql}::TEXT", name, bool(_NUMBER_TYPE.fullmatch(kind.id))))
    return Source(source, fields)


def _flattened(columns: list[tuple[str, DuckDBPyType]]) -> Iterator[tuple[str, str, DuckDBPyType]]:
    """The SQL, name and type of each column. A struct gives columns such as `context.device`."""
    for name, kind in columns:
        if kind.id != "struct":
            yield _quoted(name), name, kind
            continue
        for key, inner in kind.children:
            assert isinstance(inner, DuckDBPyType)
            yield f"{_quoted(name)}[{literal(key)}]", f"{name}.{key}", inner


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
