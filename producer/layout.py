"""What each column of a click file holds: an ad, or ids to skip. A log of impressions has none."""

import re
import shlex
from collections import Counter
from itertools import takewhile

from producer.header import count_answers, find_header, require_viewer_under
from schemas.errors import UserError
from schemas.limits import MAX_ARMS, MAX_NAME_LENGTH
from schemas.reading.vocabulary import CLICKED_NAMES, REWARD_NAMES
from schemas.tables.headings import AD, listed, word_of
from schemas.tables.table import TableFile

_EXPECTED = (
    "A click file has one column per ad and one row per viewer, "
    "with 1 or 0 for whether that viewer would click that ad"
)

# pandas and R write the row numbers first, under no name.
_ROW_NUMBERS = re.compile(r"|Unnamed: 0(\.\d+)?")

# These match the `word_of` a heading. Each kind has a sure form, and a loose one that could also be
# an ad's name, as in "Control,Variant" or "Click,Tap".
_KEY = "(id|uuid|key|name|no|nr|num|number|index|idx|code)"
_VIEWER = (
    "(viewer|user|visitor|customer|client|person|member|respondent|participant|subject"
    "|session|cookie|device|impression|request|row)"
)
_AD = f"({AD}|advertisement|version|group|option|bucket|condition|anzeige|annonce|anuncio)"
_SHOWN = "(shown|served|chosen|selected|displayed)"
_SURE_VIEWER = re.compile(f"{_VIEWER}{_KEY}")
_LOOSE_VIEWER = re.compile(f"{_VIEWER}s?|{_KEY}|uid|guid|email")
_SURE_AD = re.compile(f"ad|arm|(ad)?{_AD}({_KEY}|{_SHOWN})|{_SHOWN}{_AD}{_KEY}?")
_LOOSE_AD = re.compile(f"(ad|test|ab)?{_AD}s?")
_SURE_OUTCOME = re.compile(
    "(ad|user)?(is|was|has|did)?(clicked|converted)(ad|onad)?|(is|was|has|did)click|clickflag"
)
_LOOSE_OUTCOME = re.compile(
    "|".join(map(word_of, CLICKED_NAMES + REWARD_NAMES))
    + "|adclicks?|conversions?|result|response|success|label|target|y"
    + "|purchased?|bought|klicks?|geklickt|clics?"
)


class FileLayout:
    """Judged from the first rows alone."""

    def __init__(self, table: TableFile) -> None:
        self._table = table
        self.header = find_header(table)
        self._names = names = [cell.strip() for cell in self.header.cells]
        self._words = list(map(word_of, names))
        body = [row for row in table.head if row.line > self.header.line]
        self._values = [[row.cell(column) for row in body] for column in range(len(names))]
        self.labels = [
            name
            for column, name in enumerate(names)
            if self._holds_labels(column)
            and not (self._holds_ids(column) or _ROW_NUMBERS.fullmatch(name))
        ]
        """The headings of the columns that hold neither answers nor ids."""

        if self._is_headed_like_a_log():
            raise UserError(
                f"{table.path}: this looks like a log, and not like a click file. "
                f"{self.advice()}. If each column is an ad already, give the columns other names"
            )
        # A label is refused when its row is read, with the advice for a log.
        if not self.labels:
            require_viewer_under(self.header, table)
        first = len(list(takewhile(_ROW_NUMBERS.fullmatch, names)))
        named = range(first, len(names))
        ids = [column for column in named if self._holds_ids(column)]
        self.skipped = [*range(first), *ids]
        self.ads = {column: names[column] for column in named if column not in ids}
        """The name of the ad in each column that has one, counting from zero."""
        self.notes = [
            f"{table.path}: column {column + 1}, {names[column]!r}, is skipped, "
            "since it holds ids and not clicks"
            for column in ids
        ]
        self._check_names()

    def advice(self) -> str:
        """For a file that may be a log."""
        arm = shlex.quote(self.labels[0]) if len(self.labels) == 1 else "NAME"
        return (
            "`adbandit simulate` and `adbandit evaluate` read a log with one row per impression, "
            f"with --column arm={arm} --column reward=NAME. "
            f"The columns are {listed(self._names)}. {_EXPECTED}"
        )

    def _holds_labels(self, column: int) -> bool:
        """Whether most of the column is something other than a yes, a no or a blank."""
        values = self._values[column]
        return 2 * (len(values) - values.count("") - count_answers(values)) > len(values)

    def _holds_ids(self, column: int) -> bool:
        word, values = self._words[column], self._values[column]
        all_differ = len(set(values)) == len(values)
        if _SURE_VIEWER.fullmatch(word):
            return True
        if _LOOSE_VIEWER.fullmatch(word):
            return self._holds_labels(column) or (all_differ and len(values) > 1)
        # Under any other heading the values must show it, and rates differ from row to row too.
        has_fractions = any(re.fullmatch(r"\d*[.,]\d*[1-9]\d*|.*%", value) for value in values)
        return self._holds_labels(column) and all_differ and len(values) > 2 and not has_fractions

    def _is_headed_like_a_log(self) -> bool:
        """Only its headings give away a log of two ads that are numbered 0 and 1."""
        # A word that stands over several columns is a caption, and names none of them.
        words = [word for word, count in Counter(self._words).items() if count == 1]

        def has(pattern: re.Pattern[str]) -> bool:
            return any(map(pattern.fullmatch, words))

        if has(_SURE_AD) or has(_SURE_OUTCOME):
            return True
        if has(_LOOSE_OUTCOME) and (has(_LOOSE_AD) or self.labels):
            return True
        # A survey's log gives the group and then the answer. In another order, these are ads.
        return "yes" in words and "experiment" in words[: words.index("yes")]

    def _check_names(self) -> None:
        line, fault = self.header.line, self._table.fault
        if not 2 <= len(self.ads) <= MAX_ARMS:
            raise fault(line, 0, f"the header must name 2 to {MAX_ARMS} ads. {self.advice()}")
        columns: dict[str, int] = {}
        for column, arm in self.ads.items():
            if not 0 < len(arm) <= MAX_NAME_LENGTH:
                problem = f"an ad needs a name of 1 to {MAX_NAME_LENGTH} characters"
                raise fault(line, column, problem)
            if columns.setdefault(arm, column) != column:
                raise fault(line, column, f"{arm!r} already names column {columns[arm] + 1}")
