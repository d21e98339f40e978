"""Finding a Java that can run Kafka."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from adbandit.services.process import search_path
from schemas.errors import UserError

_OLDEST_VERSION = 17
# Where Homebrew lives on Apple silicon, and on Intel.
_HOMEBREW_PREFIXES = ("/opt/homebrew", "/usr/local")


@cache
def find_java() -> str:
    for java in _candidates():
        if _major_version(java) >= _OLDEST_VERSION:
            return java
    raise UserError(
        f"Java {_OLDEST_VERSION} or later is missing: "
        "run `sudo apt install default-jre-headless` or `brew install openjdk`"
    )


def _candidates() -> Iterator[str]:
    if on_path := shutil.which("java", path=search_path()):
        yield on_path
    # Homebrew does not put its Java on the path. There, `java` stays Apple's stub, which only
    # says that no Java is installed.
    chosen = os.environ.get("HOMEBREW_PREFIX")
    for prefix in [chosen] if chosen else _HOMEBREW_PREFIXES:
        for formula in sorted(Path(prefix).glob("opt/openjdk*")):
            yield str(formula / "bin" / "java")


def _major_version(java: str) -> int:
    """Zero for a program that does not run or names no version."""
    try:
        done = subprocess.run([java, "-version"], capture_output=True)
    except OSError:
        return 0
    version = re.search(rb'version "(\d+)', done.stderr)
    return int(version[1]) if version else 0
