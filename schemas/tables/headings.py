"""Headings, as they are compared and shown."""

import re
from collections.abc import Sequence

AD = "(ad|arm|advert|creative|banner|variant|variation|item|action|treatment|offer|headline)"
"""A pattern for what people call an ad."""

SUMMARY = re.compile(r"\W*((grand )?totals?|sum|mean|average|avg|rates?|ctr)\W*", re.IGNORECASE)
"""The label of a row that sums up the others."""

_MOST_LISTED = 20


def word_of(heading: str) -> str:
    """In lower case, without its spaces and punctuation."""
    return re.sub(r"[\W_]", "", heading.lower())


def listed(headings: Sequence[str]) -> str:
    more = f" and {len(headings) - _MOST_LISTED:,} more" if len(headings) > _MOST_LISTED else ""
    return ", ".join(repr(heading[:60]) for heading in headings[:_MOST_LISTED]) + more
