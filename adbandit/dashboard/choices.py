"""What the reader has chosen to see, and the searching and paging that go by it."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from adbandit.output.ordering import natural_order

T = TypeVar("T")

SortKey = Literal[
    "arm",
    "shown",
    "clicks",
    "conversions",
    "revenue",
    "rate",
    "like_for_like",
    "chance_best",
    "share",
]

# Unicode does not split these into a letter and a mark.
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})


class Choices(BaseModel):
    """The page keeps them in its address, so that a link shows what its sender saw."""

    campaign: str = ""
    find_campaign: str = ""
    campaigns_page: int = 1
    find_ad: str = ""
    sort: SortKey = "chance_best"
    reverse: bool = False
    removed: bool = False
    ads_page: int = 1
    ad: str = ""
    """The ad whose rate over time is shown alone."""
    by: str = ""
    audiences_page: int = 1
    flights_page: int = 1


@lru_cache(maxsize=65_536)
def plain(name: str) -> str:
    """Without case and accents."""
    letters = unicodedata.normalize("NFKD", name).casefold().translate(_PLAIN_LETTERS)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


@lru_cache(maxsize=65_536)
def in_order(name: str) -> tuple[str, str]:
    return natural_order(plain(name))


def matches(name: str, search: str) -> bool:
    """Each word of the search must be somewhere in the name."""
    return all(word in plain(name) for word in plain(search).split())


def page_of(rows: Sequence[T], page: int, size: int) -> tuple[Sequence[T], dict[str, Any]]:
    """The rows of the nearest page that exists, and what its pager says."""
    pages = max(-(-len(rows) // size), 1)
    page = min(max(page, 1), pages)
    first = (page - 1) * size
    some = rows[first : first + size]
    text = f"{first + 1:,}–{first + len(some):,} of {len(rows):,}"
    return some, {"page": page, "pages": pages, "text": text}
