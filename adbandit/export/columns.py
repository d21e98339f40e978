"""The columns of an export, which docs/export.md describes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from schemas.campaign import SEGMENT
from worker.replay.shown import ShownAd

CONTEXT_PREFIX = "context."


class Export(NamedTuple):
    """What goes into a file of either format."""

    arms: Sequence[str]
    """Their names, by number."""
    attributes: Sequence[str]
    """The segment comes first."""
    ads: Iterable[ShownAd]

    @property
    def columns(self) -> list[str]:
        viewer = [name if name == SEGMENT else CONTEXT_PREFIX + name for name in self.attributes]
        return [
            *("time", "impression_id", "slot", "arm", "probability", "eligible_arms", "policy"),
            *viewer,
            *("holdout", "clicked", "clicked_at", "conversions", "revenue", "window_open"),
        ]
