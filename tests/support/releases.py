"""Running the code of an earlier release."""

import subprocess

import pytest

from tests.support.servers import ROOT


def environment_of(commit, folder):
    """The variables with which a command runs that commit's code, which is unpacked in `folder`."""
    command = ["git", "archive", commit, "adbandit", "producer", "schemas", "worker"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {commit}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder)}
