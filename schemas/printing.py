"""Names and numbers, as they are written for people."""

from unicodedata import category


def format_number(number: float) -> str:
    """With all its digits, and with no point if it is whole."""
    # Adding zero turns -0.0 into 0.0.
    return repr(number + 0.0).removesuffix(".0")


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer a terminal."""
    return "".join(c if _is_harmless(c) else c.encode("unicode_escape").decode() for c in text)


def _is_harmless(character: str) -> bool:
    # Wide and no-break spaces, and the joiners of emoji and of Persian, are ordinary writing.
    return character.isprintable() or category(character) == "Zs" or character in "\u200c\u200d"
