"""Early feedback, as members of a sorted set."""

from collections.abc import Sequence

from worker.core.rules import Early


def pack_early(early: Early) -> list[tuple[int | bytes, ...]]:
    """Scores and members. A member is a digest, and a byte for the kind."""
    return [
        (at, digest + bytes([kind]))
        for digest, kinds in early.items()
        for kind, at in kinds.items()
    ]


def unpack_early(members_and_scores: Sequence[bytes]) -> Early:
    early: Early = {}
    for member, score in zip(members_and_scores[::2], members_and_scores[1::2], strict=True):
        early.setdefault(member[:-1], {})[member[-1]] = int(float(score))
    return early
