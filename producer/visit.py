"""One viewer's request for an ad, and what that viewer does once it is shown."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from producer.click_file import ClickFile

Event = dict[str, Any]
"""By the fields' own names, and without the impression's id."""


class Visit(NamedTuple):
    impression: Event
    react: Callable[[Sequence[str]], list[Event]]
    """From the ads that were shown, by slot, to the feedback in the order in which it happens."""
    would_click: Sequence[str] = ()
    """The ads that this viewer would have clicked, where that is known."""


def visits_of(clicks: ClickFile, campaign: str) -> Iterator[Visit]:
    for viewer in clicks:
        liked = [arm for arm, is_liked in zip(clicks.arms, viewer, strict=True) if is_liked]
        yield Visit({"campaign": campaign}, partial(_click_if_liked, liked), liked)


def _click_if_liked(liked: list[str], shown: Sequence[str]) -> list[Event]:
    return [{"type": "click"}] if shown[0] in liked else []
