"""Apache Kafka's own jars, resolved once through Maven and cached."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from adbandit.services.java import find_java
from adbandit.services.process import find_program, search_path
from schemas.errors import UserError

KAFKA_VERSION = "4.3.1"

_ARTIFACTS = (
    ("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
    ("org.apache.kafka", "kafka-tools", KAFKA_VERSION),
    ("org.apache.logging.log4j", "log4j-slf4j-impl", "2.25.4"),
)
_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"
_CONSOLE_TOOLS = {
    "kafka-console-producer.sh": "org.apache.kafka.tools.ConsoleProducer",
    "kafka-console-consumer.sh": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
}


def java_command(*options: str) -> list[str]:
    return [find_java(), "-cp", str(fetch_jars(KAFKA_VERSION, _ARTIFACTS) / "*"), *options]


def write_console_tools(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    for name, main_class in _CONSOLE_TOOLS.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(java_command(main_class))} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


def fetch_jars(kafka_version: str, artifacts: Iterable[tuple[str, str, str]]) -> Path:
    """The folder with these artifacts, each a group, name and version, and all that they need."""
    folder, title = f"kafka-{kafka_version}", f"Apache Kafka {kafka_version}"
    return fetch(folder, title, ["copy-dependencies", "-DincludeScope=runtime"], artifacts)


def fetch(
    folder: str, title: str, goal: Sequence[str], artifacts: Iterable[tuple[str, str, str]] = ()
) -> Path:
    """The cached folder that a goal of Maven's dependency plugin fills, given with its options."""
    jars = user_cache_path("adbandit", ensure_exists=True) / folder
    if jars.is_dir():
        return jars
    print(f"Fetching {title} through Maven, once…", file=sys.stderr)
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId>"
        f"<version>{version}</version></dependency>"
        for group, artifact, version in artifacts
    )
    with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
        Path(scratch, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId>"
            "<artifactId>kafka</artifactId><version>1</version>"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        options = ["-q", "-B", "-DoutputDirectory=jars", *goal[1:]]
        # Maven runs on the first `java` on its path.
        path = os.pathsep.join([str(Path(find_java()).parent), search_path()])
        maven = subprocess.run(
            [find_program("mvn"), *options, f"{_PLUGIN}:{goal[0]}"],
            cwd=scratch,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
        if maven.returncode:
            cause = (maven.stdout + maven.stderr).strip().partition("\n")[0]
            raise UserError(f"Maven could not fetch {title}: {cause}")
        # The rename is atomic, and fails if another process was first.
        with suppress(OSError):
            Path(scratch, "jars").rename(jars)
    return jars
