"""The two kinds of failure that every part of adbandit tells apart, and the words for bad input."""

from typing import get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ErrorType


class UserError(Exception):
    """A person must change something. The message says what, in one line."""


class UnavailableError(Exception):
    """The work cannot be done now, and may succeed later just as it is."""


_TIME = "must be a time, such as 2026-03-01T12:00:00Z"
_TABLE = "must be a table of keys and values"

# By pydantic's type of error, or else by that type's first word. Braces take the error's context.
_WORDS = {
    "missing": "is missing",
    "extra_forbidden": "is not a known key; check its spelling",
    "greater_than": "must be more than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be at most {le}",
    "finite_number": "must be a finite number",
    "too_short": "must list at least {min_length}",
    "too_long": "must list at most {max_length}",
    "string_too_short": "must have {min_length} or more characters",
    "string_too_long": "must have at most {max_length} characters",
    "string_pattern_mismatch": "must have the form {pattern}",
    "literal_error": "must be {expected}",
    "union_tag_invalid": "{discriminator} must be one of {expected_tags}",
    "union_tag_not_found": "{discriminator} is missing",
    "path_not_file": "must name a file that exists",
    "timezone_aware": "must have a time zone, such as Z or +01:00",
    "value_error": "{error}",
    "bool": "must be true or false",
    "int": "must be a whole number",
    "float": "must be a number",
    "string": "must be text",
    "list": "must be a list, in square brackets",
    "dict": _TABLE,
    "model": _TABLE,
    "date": _TIME,
    "datetime": _TIME,
    "json": "must be valid JSON",
}
_PATTERNS = {
    r"^[A-Za-z0-9._-]{1,200}$": "must be 1 to 200 letters, digits, dots, underscores or hyphens",
}


def explain(error: ValidationError) -> str:
    """Name the first bad field. The value is left out, since it may be a secret or huge."""
    problem = error.errors(include_url=False, include_input=False)[0]
    field = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    message = _plain_words(problem)
    if "[key]" in problem["loc"]:
        message = f"the name {message}"
    return f"{field}: {message}" if field else message


def _plain_words(problem: ErrorDetails) -> str:
    kind, context = problem["type"], problem.get("ctx", {})
    if context.get("pattern") in _PATTERNS:
        return _PATTERNS[context["pattern"]]
    if kind not in _WORDS and kind not in get_args(ErrorType):
        # A type of error that adbandit defines comes with its own words.
        return problem["msg"]
    words = _WORDS.get(kind) or _WORDS.get(kind.partition("_")[0], "is not valid")
    return words.format_map(
        {k: f"{v:.15g}" if isinstance(v, float) else v for k, v in context.items()}
    )
