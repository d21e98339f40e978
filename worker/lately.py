"""What has happened of late: the lifetime outcomes, less an earlier note of them.

Lifetime shares would hide a new fault behind a long good record, and recall a fixed one for ever.
"""

import json
from collections import Counter

from worker.store.snapshot import CLICK_OUTCOMES, HINTS, OUTCOMES, Snapshot

IMPRESSION_OUTCOMES = ("shown", "stale", "not_shown", "no_arm", "repeated")
LEDGER_FIELDS = ("notes", *(f"count:{outcome}" for outcome in OUTCOMES + HINTS))

# Going by records and not by time keeps the last word on a campaign that has gone quiet.
_RECORDS_BETWEEN_NOTES = 200


def outcomes(snapshot: Snapshot) -> Counter[str]:
    older, _ = _notes(snapshot)
    return _lifetime(snapshot) - Counter(older)


def next_notes(snapshot: Snapshot) -> str:
    """Two notes are kept, so that the older one always lies enough records back."""
    (older, newer), now = _notes(snapshot), _lifetime(snapshot)
    for kind, hints in ((CLICK_OUTCOMES, ("after_grace",)), (IMPRESSION_OUTCOMES, ())):
        if sum(now[name] - newer.get(name, 0) for name in kind) >= _RECORDS_BETWEEN_NOTES:
            for name in kind + hints:
                older[name], newer[name] = newer.get(name, 0), now[name]
    return json.dumps([older, newer], separators=(",", ":"))


def _lifetime(snapshot: Snapshot) -> Counter[str]:
    return snapshot.outcomes + Counter(shown=sum(snapshot.shown.values()))


def _notes(snapshot: Snapshot) -> list[dict[str, int]]:
    return list(json.loads(snapshot.ledger.get(b"notes", b"[{},{}]")))
