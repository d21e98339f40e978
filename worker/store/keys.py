"""Key names. docs/storage.md describes what each key holds."""

from worker.core.table import CLICK_TOTALS, TOTALS

FORMAT = "v3"
EARLIER_FORMATS = {"v1": "0.1.0", "v2": "0.2.0"}
"""Each with the release that wrote it."""

CAMPAIGN_KEYS = (
    *CLICK_TOTALS,
    "campaign",
    "ledger",
    "recent",
    "tables",
    "decisions",
    "expiry",
    "early",
    "conversions",
    "revenue",
    "lingering",
)
"""The order in which every script takes a campaign's keys."""
KEYS_TO_DECIDE = CAMPAIGN_KEYS.index("conversions")
"""Storing decisions needs only so many of them, and with many campaigns each key costs time."""

KEY_INDEX = {name: index for index, name in enumerate(CAMPAIGN_KEYS, start=1)}
"""Where in a script's KEYS each one is."""

# With braces escaped, no name can end the hash tag early and spell another campaign's key.
_ESCAPES = str.maketrans({"%": "%25", "{": "%7B", "}": "%7D"})


def campaign_key(namespace: str, name: str, part: str, format_: str = FORMAT) -> str:
    prefix = f"{namespace}:{{{name.translate(_ESCAPES)}}}"
    return f"{prefix}:{part}" if part in TOTALS else f"{prefix}:{format_}:{part}"


def campaign_keys(namespace: str, name: str) -> list[str]:
    return [campaign_key(namespace, name, part) for part in CAMPAIGN_KEYS]


def keys_with_draft(namespace: str, name: str) -> list[str]:
    """A campaign's keys, then as many under which a repair assembles its new state."""
    drafts = [campaign_key(namespace, name, f"draft:{part}") for part in CAMPAIGN_KEYS]
    return campaign_keys(namespace, name) + drafts


def folding_key(namespace: str, name: str) -> str:
    """Where a large fold keeps its slices until it has them all."""
    return campaign_key(namespace, name, "folding")


def plan_key(namespace: str, name: str) -> str:
    return campaign_key(namespace, name, "plan")


def lock_out_keys(namespace: str, name: str) -> list[str]:
    """Where earlier versions look for the definition. They find a set, and stop with WRONGTYPE."""
    return [campaign_key(namespace, name, "campaign", format_) for format_ in EARLIER_FORMATS]


def names_key(namespace: str, format_: str = FORMAT) -> str:
    return f"{namespace}:{format_}:campaigns"


def binding_key(namespace: str) -> str:
    """It keeps its name, since a worker must check it before it may migrate anything."""
    return f"{namespace}:v2:binding"


def workers_key(namespace: str, format_: str = FORMAT) -> str:
    return f"{namespace}:{format_}:workers"


def announcements_key(namespace: str) -> str:
    return f"{namespace}:{FORMAT}:plans"


def waiting_key(namespace: str, format_: str = FORMAT) -> str:
    return f"{namespace}:{format_}:waiting"
