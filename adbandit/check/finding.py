"""One line of what `adbandit check` reports."""

from typing import Literal, NamedTuple

Status = Literal["ok", "warning", "problem"]


class Finding(NamedTuple):
    status: Status
    subject: str
    detail: str
