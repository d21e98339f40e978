"""A streaming bandit that picks ads. `Bandit` is the same in one process, with no servers."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from adbandit.bandit import Bandit

__all__ = ["Bandit"]


def _require_own(package: str, own_file: str) -> None:
    """These names are common, and Python looks beside the user's script first."""
    spec = find_spec(package)
    if spec and spec.origin and not (Path(spec.origin).parent / own_file).exists():
        raise ImportError(f"{spec.origin} hides adbandit's own package {package!r}: rename it")


_require_own("schemas", "flights.py")
_require_own("worker", "core/rules.py")


def __getattr__(name: str) -> Any:
    # Importing NumPy and SciPy only now keeps `import adbandit` and every command quick.
    if name == "Bandit":
        from adbandit.bandit import Bandit

        return Bandit
    raise AttributeError(f"module 'adbandit' has no attribute {name!r}")
