"""The order in which people expect names."""

import re


def natural_order(name: str) -> tuple[str, str]:
    """A key that sorts "Ad 2" before "Ad 10"."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name), name
