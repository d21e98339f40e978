"""An export as CSV.

Most cells repeat, and a list of eligible ads can be many kilobytes long. So each different cell is
quoted only once, which the `csv` module cannot do.
"""

import json
from array import array
from functools import lru_cache
from typing import BinaryIO

from adbandit.export.columns import Export
from adbandit.output.cells import as_text
from schemas.money import MILLIONTHS
from schemas.times import rfc3339

_BOOLEANS = ("false", "true")
_CACHED_NAMES = 32_768
# Fewer lists are kept for a campaign of many ads, since each is longer.
_CACHED_LISTED_ARMS = 500_000


def write_csv(file: BinaryIO, export: Export) -> None:
    name_cell = lru_cache(_CACHED_NAMES)(_text_cell)
    in_json = [json.dumps(as_text(arm), ensure_ascii=False) for arm in export.arms]

    @lru_cache(_CACHED_LISTED_ARMS // len(export.arms))
    def list_cell(eligible: bytes | None) -> str:
        if eligible is None:
            return ""
        return _quoted(f"[{','.join([in_json[number] for number in array('H', eligible)])}]")

    file.write(f"{','.join(map(_text_cell, export.columns))}\n".encode())
    no_viewer = "," * (len(export.attributes) - 1)
    for ad in export.ads:
        viewer = no_viewer
        if labels := ad.viewer:
            viewer = ",".join([name_cell(labels.get(name, "")) for name in export.attributes])
        click = "false," if ad.clicked_at is None else f"true,{rfc3339(ad.clicked_at)}"
        # The decimals are always written, or a reader would guess that the column is whole numbers.
        revenue = f"{ad.revenue // MILLIONTHS}.{ad.revenue % MILLIONTHS:06}"
        file.write(
            f"{rfc3339(ad.time)},{_text_cell(ad.impression_id)},{ad.slot},{name_cell(ad.arm)},"
            f"{ad.probability},{list_cell(ad.eligible)},{ad.policy},{viewer},"
            f"{_BOOLEANS[ad.holdout]},{click},{ad.conversions},{revenue},"
            f"{_BOOLEANS[ad.window_open]}\n".encode()
        )


def _text_cell(text: str) -> str:
    return _quoted(as_text(text))


def _quoted(cell: str) -> str:
    """It has no line break, since `as_text` spells those out."""
    return '"' + cell.replace('"', '""') + '"' if '"' in cell or "," in cell else cell
