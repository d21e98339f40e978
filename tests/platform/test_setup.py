"""What `make` and the demo find on a machine, tested on folders of stand-in programs."""

import shutil
import subprocess
import sys

import pytest

from adbandit.services import jars
from adbandit.services.java import find_java
from schemas.errors import UserError
from tests.support.servers import ROOT

APPLES_STUB = "echo 'Unable to locate a Java Runtime.' >&2; exit 1"


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


def write_java(folder, version):
    return write_program(folder / "bin/java", f"""echo 'openjdk version "{version}"' >&2""")


@pytest.fixture
def mac(tmp_path, monkeypatch):
    """A Mac with Redis and Maven, but no conda and as yet no Java."""
    write_program(tmp_path / "bin/java", APPLES_STUB)
    write_program(tmp_path / "bin/uname", "echo Darwin")
    write_program(tmp_path / "bin/redis-server", "")
    write_program(tmp_path / "bin/mvn", "java -version && mkdir jars")
    for name in ("mkdir", "tr"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    # This checkout's own virtual environment may hold a Java, so the Mac gets an empty one.
    python = tmp_path / ".venv/bin/python"
    prelude = f"import sys; sys.executable = '{python}'"
    write_program(python, f'exec "{sys.executable}" -c "{prelude}; $2"')
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOMEBREW_PREFIX", str(tmp_path / "homebrew"))
    find_java.cache_clear()
    yield tmp_path
    find_java.cache_clear()


def install_tools(folder, which):
    command = [ROOT / "scripts/install-tools", which]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("formula", ["openjdk", "openjdk@21"])
def test_homebrews_java_is_found_behind_apples_stub(mac, formula):
    write_java(mac / "homebrew/opt/openjdk@11", "11.0.2")
    java = write_java(mac / "homebrew/opt" / formula, "21.0.1")
    assert find_java() == java
    assert install_tools(mac, "servers").returncode == 0
    assert not (mac / ".tools").exists()


def test_maven_runs_on_homebrews_java_too(mac, monkeypatch):
    java = write_java(mac / "homebrew/opt/openjdk", "25")
    monkeypatch.setattr(jars, "user_cache_path", lambda *_, **__: mac)
    assert jars.java_command()[0] == java


def test_a_java_on_the_path_comes_first_if_it_is_new_enough(mac):
    homebrews = write_java(mac / "homebrew/opt/openjdk", "25")
    on_path = write_java(mac, "17.0.9")
    assert find_java() == on_path
    find_java.cache_clear()
    write_java(mac, "1.8.0_392")
    assert find_java() == homebrews


def test_without_java_both_say_what_to_install(mac):
    with pytest.raises(UserError, match="brew install openjdk"):
        find_java()
    done = install_tools(mac, "servers")
    assert done.returncode == 1 and done.stderr.endswith("brew install openjdk\n")


def test_the_extra_tests_say_that_they_need_conda(mac):
    done = install_tools(mac, "extras")
    assert done.returncode == 1 and "install micromamba or conda" in done.stderr
