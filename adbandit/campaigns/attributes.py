"""A campaign's attributes as people type and read them: `device`, or `age=18,25,35,50`."""

from collections.abc import Iterable

from adbandit.campaigns.names import tidy
from schemas.campaign import Context
from schemas.errors import UserError
from schemas.printing import format_number
from schemas.values import as_number


def read_attributes(typed: Iterable[str]) -> Context:
    context: Context = {}
    for text in typed:
        name, equals, kind = map(tidy, text.partition("="))
        if "," in name:
            raise UserError(f"--context {text!r}: give --context once for each attribute")
        if name in context:
            raise UserError(f"context: {name!r} is listed twice")
        edges = list(map(as_number, kind.split(",")))
        if not equals or kind == "category":
            context[name] = "category"
        elif None in edges:
            raise UserError(
                f"--context {text!r}: after = come the edges of a number, such as age=18,25,35. "
                "For a category, give only its name: its values need no listing"
            )
        else:
            context[name] = [edge for edge in edges if edge is not None]
    return context


def describe_attributes(context: Context) -> dict[str, str]:
    """Each as it would be typed."""
    return {
        name: name if kind == "category" else f"{name}={','.join(map(format_number, kind))}"
        for name, kind in context.items()
    }
