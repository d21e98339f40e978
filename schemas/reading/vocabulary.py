"""Words that mean the same in an event and in a log. All are in lower case."""

CLICKED_NAMES = tuple(
    f"{verb}_{click}".lstrip("_")
    for verb in ("", "is", "was", "has", "did")
    for click in ("clicked", "click", "clicks")
)
"""What a field or column is called if it says whether the ad was clicked."""

REWARD_NAMES = ("reward", "rewards", "outcome")

YES = frozenset({"true", "t", "yes", "y", "on"})
NO = frozenset({"false", "f", "no", "n", "off"})

MISSING = frozenset({"", "null", "none", "nil", "undefined", "nan", "nat", "<na>", "#n/a", "\\n"})
"""What languages, databases and spreadsheets write where they have no value."""

NO_NUMBER = MISSING | {"na", "n/a", "-"}
"""Where a number or an id belongs, these are missing too. As a name, NA may be North America."""
