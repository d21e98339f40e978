"""The probabilities of a log that has none, from the fixed split that its user states."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from adbandit.evaluate.log import Log
from schemas.errors import UserError
from schemas.tables.headings import listed
from worker.core.table import Floats

# A name may have commas and equals signs of its own, so it is the number that ends a share.
_SHARE = re.compile(r"\s*(.+?)\s*=\s*(\d{0,9}\.?\d{1,20})\s*%?\s*(?:,|$)")
# A count refutes the split only if it is off by more than chance, and by more than this share.
# Users who keep their ad make counts vary more than chance does.
_STANDARD_ERRORS, _MOST_OFF = 4.5, 0.1
_MOST_IN_EXAMPLE = 4


def with_split(log: Log, stated: Sequence[str], has_times: bool) -> Log:
    """Each of `stated` is `even`, or shares such as `old=57,new=43`."""
    if log.has_probabilities:
        raise UserError("the log has probabilities. To go by --split, add --column probability=")
    shares = _shares(log, stated)
    log = replace(log, probabilities=shares[log.arms] / (log.sets @ shares)[log.eligible])
    _require_fit(log, shares, "", "Check the shares, and that no rows were filtered out")
    if has_times:
        advice = "Keep only a period in which the split stayed the same"
        _require_fit(log.where(slice(len(log) // 2)), shares, " in the earlier half", advice)
    return log


def example_split(log: Log) -> str:
    """The flag that would state the shares that the ads have in the log."""
    shown = 100 * np.bincount(log.arms, minlength=len(log.names)) / len(log)
    if len(log.names) > _MOST_IN_EXAMPLE:
        return "--split AD=SHARE,AD=SHARE"
    shares = (f"{name}={round(share, 1):g}" for name, share in zip(log.names, shown, strict=True))
    return f"--split {shlex.quote(','.join(shares))}"


def _shares(log: Log, stated: Sequence[str]) -> Floats:
    if list(stated) == ["even"]:
        return np.ones(len(log.names))
    pairs = [pair for text in stated for pair in _SHARE.findall(text)]
    shares = {name: float(share) for name, share in pairs}
    is_clear = not any(_SHARE.sub("", text) for text in stated) and len(shares) == len(pairs)
    if not (is_clear and {*shares} == {*log.names} and all(shares.values())):
        raise UserError(
            f"--split must be even, or give each ad one share above 0, as in {example_split(log)}. "
            f"The ads are {listed(log.names)}"
        )
    return np.array([shares[name] for name in log.names])


def _require_fit(log: Log, shares: Floats, when: str, advice: str) -> None:
    expected = shares * log.sums_where_eligible(log.probabilities / shares[log.arms])
    shown = np.bincount(log.arms, minlength=len(shares))
    variance = expected * (1 - expected / max(len(log), 1))
    allowed = np.maximum(_STANDARD_ERRORS * np.sqrt(np.abs(variance) + 1), _MOST_OFF * expected)
    if len(off := np.flatnonzero(np.abs(shown - expected) > allowed)):
        raise UserError(
            f"--split does not fit the log: {log.names[off[0]]!r} was shown {shown[off[0]]:,} "
            f"times{when}, where that split gives about {expected[off[0]]:,.0f}. {advice}"
        )
